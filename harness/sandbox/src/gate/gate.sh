#!/bin/bash
# Filters what leaves this network namespace.
# usage: gate.sh public | gate.sh only PEERS HOST...
# PEERS, one word, names the trial's other containers. A name is allowed by letting through the
# addresses that it resolves to, and no other name resolves.
set -euo pipefail
[ -f /resolv.conf ] || cp /etc/resolv.conf /resolv.conf
if [ -s /dnsmasq.pid ]; then
    pid=$(</dnsmasq.pid)
    kill -KILL "$pid" && while [ -e "/proc/$pid/fd/0" ]; do sleep 0.01; done
    rm /dnsmasq.pid
fi
if [ "$1" = public ]; then
    nft 'add table inet gate; delete table inet gate'
    cat /resolv.conf >/etc/resolv.conf
    exit
fi

read -ra peers <<<"$2"
shift 2
mapfile -t upstreams < <(sed -n 's/^nameserver[[:space:]]*//p' /resolv.conf)
options=() rules="" outside_names=""
for host in "${peers[@]}" "$@"; do
    if [[ $host == *:* ]]; then
        rules+="ip6 daddr $host accept;"
    elif [[ $host =~ ^[0-9./]+$ ]]; then
        rules+="ip daddr $host accept;"
    else
        [[ " ${peers[*]} " == *" $host "* ]] || outside_names=yes
        options+=("${upstreams[@]/#/--server=/$host/}" "--nftset=/${host#\*.}/4#inet#gate#v4,6#inet#gate#v6")
        # To dnsmasq a name includes those below it, unless they are taken back.
        [[ $host == \*.* || " $* " == *" *.$host "* ]] || options+=("--server=/*.$host/")
    fi
done
# On a network of its own, a container asks the engine's resolver, which asks on from here as root.
[[ $outside_names && ${upstreams[0]:-} == 127.0.0.11 ]] && rules+="udp dport 53 meta skuid 0 accept;"

nft -f - <<RULES
add table inet gate
delete table inet gate
table inet gate {
    set v4 { type ipv4_addr; }
    set v6 { type ipv6_addr; }
    chain out {
        type filter hook output priority 0; policy drop;
        oifname "lo" accept
        ct direction reply accept
        meta skuid 53053 th dport 53 accept
        ip daddr @v4 accept
        ip6 daddr @v6 accept
        $rules
        reject with icmpx type admin-prohibited
    }
}
RULES
dnsmasq --user=resolver --no-resolv --no-hosts --bind-interfaces --listen-address=127.0.53.53 \
    --pid-file=/dnsmasq.pid "${options[@]}" </dev/null >/dev/null
echo "nameserver 127.0.53.53" >/etc/resolv.conf
