"""The site profiles that ship with mlipflow."""
