use super::*;

const IPV4_ROUTES: &str = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\tWindow\tIRTT
wlan0\t00000000\t0101A8C0\t0003\t0\t0\t600\t00000000\t0\t0\t0
eth1\t00000000\t0100000A\t0003\t0\t0\t0\t00000080\t0\t0\t0
eth0\t00000000\t0202000A\t0003\t0\t0\t100\t00000000\t0\t0\t0";
const IPV6_ROUTES: &str = "0 00 0 00 0 ffffffff 00000001 00000000 00200200 lo
0 00 0 00 fe800000000000000000000000000001 00000400 00000001 00000000 00000003 eth6";

/// `machine` is a list of `interface=address`.
fn chosen(machine: &str, choice: &str, toward: &str) -> String {
    let address = |entry: &str| {
        let (interface, net) = entry.split_once('=').unwrap();
        Address { interface: interface.into(), net: net.parse().unwrap() }
    };
    let all: Vec<_> = machine.split_whitespace().map(address).collect();
    let routes = default_routes(IPV4_ROUTES, IPV6_ROUTES);
    match choose(&all, &routes, choice.parse().ok().as_ref(), toward.parse().ok()) {
        Ok(found) => found.iter().map(|it| it.net.addr().to_string()).collect::<Vec<_>>().join(" "),
        Err(problem) => problem.cause,
    }
}

#[test]
fn a_choice_wins_over_the_peers_network_and_that_over_the_default_route() {
    let machine =
        "wlan0=192.168.1.5/24 eth0=10.0.2.15/24 eth1=10.7.0.100/32 eth1=10.7.0.5/24 eth1=10.7.0.99/24
        eth1=fe80::5/64 eth1=fd00::5/64 docker0=172.17.0.1/16";
    for (choice, toward, expected) in [
        ("", "", "10.0.2.15"),
        ("", "203.0.113.1", "10.0.2.15"),
        ("", "172.17.0.2", "10.0.2.15"),
        ("", "10.7.0.1", "10.7.0.5 fd00::5"),
        ("", "10.7.0.100", "10.7.0.5 fd00::5"),
        ("", "fd00::1", "fd00::5 10.7.0.5"),
        ("wlan0", "10.7.0.1", "192.168.1.5"),
        ("eth1", "", "10.7.0.5 fd00::5"),
        ("10.7.0.0/16", "", "10.7.0.5 fd00::5"),
        ("10.7.0.100", "", "10.7.0.100 fd00::5"),
    ] {
        assert_eq!(chosen(machine, choice, toward), expected, "{choice} {toward}");
    }
}

#[test]
fn unusual_machines_get_an_address_or_a_reason() {
    for (machine, choice, expected) in [
        ("eth0=10.128.0.2/32 eth1=10.7.0.5/24", "", "10.128.0.2"),
        ("eth2=10.7.0.5/24 eth6=fe80::5/64 eth6=2001:db8::5/64", "", "2001:db8::5"),
        (
            "cni0=10.42.0.1/24 br-0123456789ab=172.18.0.1/16 vip=10.7.0.9/32 br-lan=10.7.0.5/24",
            "",
            "10.7.0.5",
        ),
        ("eth0=169.254.3.4/16 eth0=fe80::5/64 cni0=10.42.0.1/24", "", "the network is not up yet"),
        (
            "eth2=10.7.0.5/24 eth3=10.8.0.5/24",
            "",
            "there is no default route yet to choose among 10.7.0.5/24",
        ),
        (
            "eth0=10.0.2.15/24",
            "eth1",
            "the network is not up yet: no address matches eth1; there is 10.0.2.15",
        ),
    ] {
        let found = chosen(machine, choice, "");
        assert!(found.starts_with(expected), "{machine}: {found}");
    }
}

#[test]
fn temporary_and_tentative_ipv6_addresses_are_unstable() {
    let table = "fd000000000000000000000000000001 02 40 00 01     eth0
fd000000000000000000000000000002 02 40 00 80     eth0
fd000000000000000000000000000003 02 40 00 c0     eth0";
    assert_eq!(unstable_ipv6(table), ["fd00::1", "fd00::3"].map(|ip| ip.parse::<IpAddr>().unwrap()));
}
