#!/bin/bash
# Runs a command on the "laptop" of a small lab with no route out, and then ends the lab.
#
#   10.77.0.1  laptop, and the S3 server      10.77.0.10  head      10.77.0.11, .12  workers
#
# Each node is an sshd in network, PID, mount and host-name namespaces of its own. It can write to
# its own /tmp alone, which is $ACE_RAY_LAB/NODE, and cannot see the checkout. With no package
# index in reach, its venv borrows the checkout's libraries, read-only.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)

# Shows a file's text at a path, in this mount namespace alone.
overlay() {
    local file
    file=$(mktemp -p "$ACE_RAY_LAB")
    cat > "$file"
    mount --bind "$file" "$1"
}
at_home() { sed -E "s|^root:.*|root:*:0:0::$1:/bin/bash|" /etc/passwd | overlay /etc/passwd; }

node() {
    local disk=$ACE_RAY_LAB/$1 venv=/tmp/home/ace-ray/venv python=$checkout/.venv/bin/python
    local packages base
    packages=$(echo "$checkout"/.venv/lib/python*/site-packages)
    base=$(readlink -f "$python")
    hostname "$1"
    at_home /tmp/home
    mkdir -p "$disk"/{home,libraries}
    cp "$ACE_RAY_LAB"/{host_key,key.pub} "$disk"
    mount --bind -o ro "$packages" "$disk/libraries"
    cd /
    mount -t tmpfs -o ro none "$checkout"
    mount --rbind "$disk" /tmp
    for folder in /dev/shm /run; do mount -t tmpfs none $folder; done
    mkdir /run/sshd
    mount -o remount,bind,ro /

    "$base" -m venv --without-pip $venv
    echo /tmp/libraries > "$(echo $venv/lib/python*/site-packages)/libraries.pth"
    for tool in pip:pip ray:ray.scripts.scripts mlflow:mlflow; do
        printf '#!/bin/sh\nexec %s -m %s "$@"\n' $venv/bin/python "${tool#*:}" > "$venv/bin/${tool%:*}"
        chmod +x "$venv/bin/${tool%:*}"
    done
    declare -p AWS_{ACCESS_KEY_ID,SECRET_ACCESS_KEY,EC2_METADATA_DISABLED} "${!RAY_@}" "${!OPENBLAS_@}" \
        > /tmp/home/.bashrc
    echo 'export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 ACE_RAY_CHECKPOINT_SECONDS=0' >> /tmp/home/.bashrc
    echo 'export ACE_RAY_LOGICAL_GPUS=1' >> /tmp/home/.bashrc
    echo '{}' > /tmp/home/ray_bootstrap_config.yaml

    until ip link show eth0 &> /dev/null; do sleep 0.1; done
    ip link set lo up
    ip address add "$2/24" dev eth0
    ip link set eth0 up
    /usr/sbin/sshd -D -e -f /dev/null -h /tmp/host_key -o AuthorizedKeysFile=/tmp/key.pub \
        -o StrictModes=no -o PasswordAuthentication=no &
    touch /tmp/up
    wait
}

laptop() {
    export HOME=$ACE_RAY_LAB/laptop TMPDIR=$ACE_RAY_LAB/tmp HF_HUB_OFFLINE=1
    export AWS_ACCESS_KEY_ID=lab AWS_SECRET_ACCESS_KEY=lab-secret AWS_EC2_METADATA_DISABLED=true
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    export MLFLOW_DISABLE_TELEMETRY=true RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1
    export RAY_worker_niceness=0  # Ray's 15 would starve the trials on a busy machine
    mkdir -p "$HOME" "$TMPDIR" "$ACE_RAY_LAB/s3"
    # Without this file, a Ray head asks the cloud metadata addresses where it runs.
    echo '{}' > "$HOME/ray_bootstrap_config.yaml"
    hostname laptop
    at_home "$HOME"
    echo 'nameserver 127.0.0.1' | overlay /etc/resolv.conf
    printf '%s\n' '127.0.0.1 localhost' 10.77.0.{'1 laptop','10 head','11 worker1','12 worker2'} |
        overlay /etc/hosts
    for key in key host_key; do ssh-keygen -q -t ed25519 -N '' -f "$ACE_RAY_LAB/$key"; done
    ip link set lo up
    ip link add lab type bridge
    ip address add 10.77.0.1/24 dev lab
    ip link set lab up

    (cd "$ACE_RAY_LAB/s3" && exec "$WEED" server -dir=. -ip=10.77.0.1 -s3 -s3.port.iceberg=0 \
        -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=32 -volume.minFreeSpace=0 \
        &> ../s3.log) &
    for name in head worker1 worker2; do
        address=$(getent hosts $name | cut -d' ' -f1)
        unshare --net --pid --mount --uts --fork --mount-proc "$0" --node $name "$address" \
            &> "$ACE_RAY_LAB/$name.log" &
        # The first process of the node's PID namespace: when it dies, so does the whole node.
        until pgrep --parent $! > "$ACE_RAY_LAB/$name.pid"; do kill -0 $!; sleep 0.1; done
        ip link add $name master lab up type veth peer name eth0 netns "$(< "$ACE_RAY_LAB/$name.pid")"
        until [ -e "$ACE_RAY_LAB/$name/up" ]; do
            kill -0 $! || { cat "$ACE_RAY_LAB/$name.log"; exit 1; }
            sleep 0.1
        done
    done
    "$@"
}

case $1 in
--node) node "${@:2}" ;;
--laptop) laptop "${@:2}" ;;
*)
    ACE_RAY_LAB=$(mktemp -d /tmp/lab.XXXX)
    export ACE_RAY_LAB
    trap 'rm -rf "$ACE_RAY_LAB"' EXIT
    unshare --net --pid --mount --uts --fork --kill-child --mount-proc "$0" --laptop "$@"
    ;;
esac
