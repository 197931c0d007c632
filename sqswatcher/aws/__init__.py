"""The AWS adapters. AWS's own state names are translated here and not used elsewhere."""
