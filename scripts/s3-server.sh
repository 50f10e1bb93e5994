#!/usr/bin/env bash
# Installs SeaweedFS, the S3 server of the cluster's tests, in .tools/s3. Only conda-forge has it.
source "$(dirname "$0")/lib.sh"

hold_lock s3
if have micromamba && [[ ! -x .tools/s3/bin/weed ]]; then
	say "Installing SeaweedFS from conda-forge"
	rm -rf .tools/s3
	micromamba create --yes --quiet --prefix "$PWD/.tools/s3" --override-channels --channel conda-forge 'seaweedfs>=4.18'
fi
