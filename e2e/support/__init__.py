"""What the tests with real clients share: servers, a browser and JupyterLab."""
