#!/usr/bin/env bash
# Runs a command from the checkout's root in the environment that tests and benchmarks expect.
# Usage: with-env.sh GATEWAY_BINARY COMMAND...
source "$(dirname "$0")/lib.sh"
(($# >= 2)) || die "usage: $0 GATEWAY_BINARY COMMAND..."

CELLBLOCK_BIN=$(realpath -m "$1")
CELLBLOCK_LIBEXEC=$PWD/libexec/cellblock
CELLBLOCK_TEST_ROOTFS=$(bin/cellblock image build python3 --data-dir "$PWD/.tools/data")
export CELLBLOCK_BIN CELLBLOCK_LIBEXEC CELLBLOCK_TEST_ROOTFS
export PATH=$PWD/.tools/python/bin:$PATH:$PWD/.tools/s3/bin:/usr/sbin
shift
exec "$@"
