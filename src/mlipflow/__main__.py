from mlipflow.cli import main

main()
