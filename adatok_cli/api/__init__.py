"""The public Python API, which `adatok_cli` exports."""
