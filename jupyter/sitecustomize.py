"""Python runs this as `cellblock lab` starts JupyterLab, before it imports anything else.

Cells can write to the lab's folder, which an editable install puts on the module path.
"""

import os
import sys

if _folder := os.environ.get("CELLBLOCK_LAB_FOLDER"):
    sys.path[:] = [
        entry
        for entry in sys.path
        if os.path.commonpath([_folder, os.path.realpath(entry)]) != _folder
    ]
