#!/busybox sh
# shellcheck shell=sh disable=SC2154
# A guest's first process. The kernel command line sets $name, $control, $python and $agent.
# If it exits, the kernel panics and QEMU ends.
set -eu

/busybox mkdir -p /bin /proc /host /scratch
/busybox mount -t proc proc /proc
/busybox --install -s /bin
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

for module in /modules/*; do
    case $module in
        *-dummy.ko) insmod "$module" numdummies=0 ;;
        *-bonding.ko) insmod "$module" max_bonds=0 ;;
        # One of several providers of a checksum; it declines a processor that lacks SSE 4.2.
        *-crc32c-intel.ko) insmod "$module" 2>&- || true ;;
        *) insmod "$module" ;;
    esac
done
hostname "$name"

mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t tmpfs -o mode=755 run /host/run
mount -t devtmpfs dev /host/dev
mkdir /host/dev/shm /host/dev/pts
mount -t tmpfs shm /host/dev/shm
mount -t devpts pts /host/dev/pts
ln -s /proc/self/fd /host/dev/fd
ln -s fd/0 /host/dev/stdin
ln -s fd/1 /host/dev/stdout
ln -s fd/2 /host/dev/stderr

# An overlay makes /tmp writable without hiding a checkout or a build under the host's.
mount -t tmpfs scratch /scratch
mkdir -m 1777 /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host/tmp,upperdir=/scratch/upper,workdir=/scratch/work tmp /host/tmp

# The agent's link has a namespace to itself, so commands can neither see nor break it.
chroot /host /bin/ip -batch - <<END
netns add control
link set eth1 netns control
END
chroot /host /bin/ip -netns control -batch - <<END
address add $control/24 dev eth1
link set eth1 up
END

# One test process holds as many endpoints as a whole device takes.
# shellcheck disable=SC3045 # BusyBox's shell has it.
ulimit -n 4096

# Not exec: this shell stays to reap orphans.
chroot /host "$python" -I -S "$agent" /run/netns/control
