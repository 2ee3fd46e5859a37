#!/bin/sh
# Runs a command in the image, with kernels that were compiled when the image was built.
#
# Numba files compiled code under the exact processor, so another machine would compile again.
# The image holds it for classes of processor instead: x86 with AVX2 and FMA, and all others.
set -eu
export NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES=""

if [ "$1" = --compile ]; then
    export NUMBA_CACHE_DIR=/opt/fitd/kernels
    python -c 'import fitd.http.app'
    [ "$(uname -m)" != x86_64 ] || NUMBA_CPU_NAME=x86-64-v3 python -c 'import fitd.http.app'
    chmod -R a+rX "$NUMBA_CACHE_DIR"
    exit
fi

if grep -qw avx2 /proc/cpuinfo && grep -qw fma /proc/cpuinfo && grep -qw bmi2 /proc/cpuinfo; then
    NUMBA_CPU_NAME=x86-64-v3
fi
# Numba reads a cache only where it could also write, and the image may be read-only.
export HOME=/tmp NUMBA_CACHE_DIR=/tmp/kernels
cp -R /opt/fitd/kernels /tmp/
exec "$@"
