# Set-up of the default image. Runs as root inside it, after its packages are installed.
set -eu

# The marker would make `%pip install` refuse.
rm /usr/lib/python3*/EXTERNALLY-MANAGED

# The image is read-only, so what is not compiled now is compiled in every session.
# A few packages ship deliberately invalid samples, hence the ignored status.
python3 -m compileall -qq /usr/lib/python3* || true

export HOME=/home/user
# Python looks for the user's site folder only at start-up. Without it a running
# kernel could not import what pip installs there.
mkdir -p "$HOME/.local/bin" "$(python3 -c 'import site; print(site.getusersitepackages())')"

# Builds matplotlib's font cache, and fails the build if a promised package is broken.
python3 -c 'import IPython, debugpy, ipykernel, ipywidgets, matplotlib.pyplot, matplotlib_inline
import numpy, openpyxl, pandas, PIL, pip, scipy, seaborn, sklearn, tqdm'
chown -R user:user "$HOME"
