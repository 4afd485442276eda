#!/usr/bin/env bash
# Runs a command against a Kubernetes cluster of one node, with an image registry on loopback, and
# then removes both. It needs root on Debian. The cluster enforces no NetworkPolicy, and its pods
# can reach only each other and this machine.
set -euo pipefail
[ "$(id -u)" = 0 ] || { echo "error: the test cluster needs root" >&2 && exit 2; }

cache=${XDG_CACHE_HOME:-$HOME/.cache}/factory
if ! command -v docker-registry >/dev/null || [ ! -x /usr/lib/cni/bridge ] || ! command -v ip >/dev/null; then
    apt-get update -qq
    apt-get install -qqy --no-install-recommends docker-registry containernetworking-plugins iproute2 >/dev/null
fi
# The last release whose kubelet takes both cgroup versions and Debian 12's containerd.
[ -x "$cache/kubernetes/bin/kubelet" ] || micromamba create --quiet --yes --prefix "$cache/kubernetes" \
    --channel conda-forge kubernetes-server=1.34 kubernetes-client=1.34 etcd
export PATH=$PATH:$cache/kubernetes/bin

home=$(mktemp -d /tmp/factory-cluster.XXXX)
name=factory-test node=10.214.0.1 registry=127.0.0.1:15000 servers=()
api=https://127.0.0.1:17443 etcd=https://127.0.0.1:17379 certificate=$home/all.crt key=$home/all.key
export FACTORY_TEST_CLUSTER=$home/kubeconfig KUBECONFIG=$home/kubeconfig KUBECACHEDIR=$home/cache FACTORY_IMAGE_REGISTRY=$registry/factory

containers() { ctr --address "$home/containerd.sock" --namespace k8s.io "$@"; }
cgroups() { findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET; }

serve() {
    "${@:2}" >"$home/$1.log" 2>&1 </dev/null &
    servers=("$!" "${servers[@]}")
}

await() {
    for _ in {1..360}; do
        "$@" >/dev/null 2>&1 && return
        sleep 0.5
    done
    tail -n 5 "$home"/*.log >&2
    echo "error: the test cluster did not come up: $*" >&2
    exit 2
}

finish() {
    set +e
    for server in "${servers[@]}"; do
        containers tasks list --quiet | xargs -r -n1 -P8 ctr --address "$home/containerd.sock" --namespace k8s.io tasks delete --force
        containers containers list --quiet | xargs -r ctr --address "$home/containerd.sock" --namespace k8s.io containers delete
        kill -KILL "$server"
        wait "$server"
    done >/dev/null 2>&1
    for root in $(cgroups); do find "$root/$name" -depth -type d -delete 2>/dev/null; done
    iptables --delete FORWARD --in-interface $name --out-interface $name --jump ACCEPT
    ip link delete $name
    rm -rf --one-file-system "$home"
}
ip link add $name type bridge
trap finish EXIT
ip link set $name address 02:00:0a:d6:00:01 up
ip address add $node/24 dev $name
# Docker drops what it is not told to forward, even within a bridge.
iptables --insert FORWARD --in-interface $name --out-interface $name --jump ACCEPT
for root in $(cgroups); do mkdir -p "$root/$name"; done

cd "$home"
mkdir -p cni node/run node/var/lib node/var/log
openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /O=system:masters/CN=tests \
    -addext "subjectAltName=DNS:localhost,IP:127.0.0.1" -keyout "$key" -out "$certificate" 2>/dev/null
cat >kubeconfig <<END
{"apiVersion": "v1", "kind": "Config", "current-context": "test",
 "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
 "clusters": [{"name": "test", "cluster": {"server": "$api", "certificate-authority": "$home/all.crt"}}],
 "users": [{"name": "test", "user": {"client-certificate": "$certificate", "client-key": "$key"}}]}
END
cat >registry.yml <<END
{version: 0.1, log: {level: error}, http: {addr: "$registry"}, storage: {filesystem: {rootdirectory: "$home/registry"}}}
END
cat >containerd.toml <<END
version = 2
root = "$home/images"
state = "$home/tasks"
grpc.address = "$home/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$registry/pause:1"
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
cni.conf_dir = "$home/cni"
END
cat >cni/pods.conf <<END
{"cniVersion": "0.4.0", "name": "$name", "type": "bridge", "bridge": "$name", "ipam": {"type": "host-local", "subnet": "${node%.1}.0/24"}}
END
cat >kubelet.yml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$home/containerd.sock
address: 127.0.0.1
port: 17250
healthzPort: 0
tlsCertFile: $certificate
tlsPrivateKeyFile: $key
authentication: {x509: {clientCAFile: $certificate}}
cgroupRoot: /$name
volumePluginDir: $home/plugins
podPidsLimit: 4096
singleProcessOOMKill: true
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
END

serve registry docker-registry serve registry.yml
serve etcd etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls $etcd --advertise-client-urls $etcd \
    --listen-peer-urls unix://peer:0 --client-cert-auth --cert-file "$certificate" --key-file "$key" --trusted-ca-file "$certificate"
serve api kube-apiserver --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "${api##*:}" \
    --tls-cert-file "$certificate" --tls-private-key-file "$key" --client-ca-file "$certificate" --authorization-mode RBAC \
    --etcd-servers $etcd --etcd-cafile "$certificate" --etcd-certfile "$certificate" --etcd-keyfile "$key" \
    --kubelet-client-certificate "$certificate" --kubelet-client-key "$key" --kubelet-preferred-address-types Hostname \
    --service-account-issuer $api --service-account-key-file "$key" --service-account-signing-key-file "$key" \
    --service-cluster-ip-range 10.214.1.0/24 --endpoint-reconciler-type none
# The node's two programs get folders and kernel settings of their own, as a kubelet would change the machine's.
# shellcheck disable=SC2016
serve containerd unshare --mount --propagation slave sh -ec '
    for folder in run var/lib var/log; do mount --no-mtab --bind node/$folder /$folder; done
    for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
        cat /proc/sys/$setting >node/${setting##*/}
        mount --no-mtab --bind node/${setting##*/} /proc/sys/$setting
    done
    exec containerd --config containerd.toml'
runtime=${servers[0]}

printf 'FROM debian:bookworm-slim\nENTRYPOINT ["sleep", "infinity"]\n' | docker build --quiet --tag $registry/pause:1 - >/dev/null 2>&1
await docker push $registry/pause:1
await kubectl get --raw /readyz
for part in controller-manager scheduler; do
    options=(--kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false)
    [ $part = scheduler ] || options+=(--root-ca-file "$certificate" --flex-volume-plugin-dir "$home/plugins")
    serve $part kube-$part "${options[@]}"
done
serve kubelet nsenter --mount --target "$runtime" kubelet --config "$home/kubelet.yml" --kubeconfig "$KUBECONFIG" \
    --hostname-override localhost --node-ip $node
await kubectl wait --for condition=Ready node/localhost --timeout 5s
await kubectl get serviceaccount default
cd - >/dev/null
"$@"
