# mlipflow's deployments on a process work pool. docs/prefect.md has the commands.
name: mlipflow

# mlipflow is installed where the worker runs, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "."

definitions:
  pool: &pool
    name: mlipflow

deployments:
  - name: local
    entrypoint: mlipflow.flows.entry.prefetch
    work_pool: *pool
  - name: local
    entrypoint: mlipflow.flows.entry.finetune
    work_pool: *pool
  - name: lumi
    entrypoint: mlipflow.flows.entry.finetune
    parameters:
      site: lumi
    work_pool: *pool
  - name: local
    entrypoint: mlipflow.flows.entry.eform
    work_pool: *pool
  - name: lumi
    entrypoint: mlipflow.flows.entry.eform
    parameters:
      site: lumi
    work_pool: *pool
