//! Each mistake is found, once, at its key and line.

use crate::{CLUSTER, JOIN, SMALL, cluster, node, small};
use nodeseed_core::spec::Mistake;
use nodeseed_protocol::RootKey;

/// Rows are `--set arguments, with ; between => the key at fault => part of the message`.
fn each_is_the_only_mistake(rows: &str, read: impl Fn(&[&str]) -> Option<Vec<Mistake>>) {
    assert_eq!(read(&[]), None);
    for row in rows.trim().lines() {
        let [sets, key, words] = row.trim().split(" => ").collect::<Vec<_>>()[..] else { panic!("{row}") };
        let found = read(&sets.split("; ").collect::<Vec<_>>()).unwrap_or_default();
        let is_right = found.len() == 1 && found[0].key == key && found[0].to_string().contains(words);
        assert!(is_right, "{row}\n{found:#?}");
    }
}

#[test]
fn in_a_cluster() {
    let rows = r#"
        apiVersion=nodeseed/v2 => apiVersion => nodeseed/v1
        name=My_Cluster => name => DNS label
        name= => name => missing
        seed= => seed => missing
        seed.url=http://10.0.0.5 => seed.url => https
        seed.fallbackUrls=[http://10.0.0.6] => seed.fallbackUrls[0] => https
        seed.url=https://10.0.5:9443 => seed.url => https
        seed.pins=[abc] => seed.pins[0] => 64 hex
        seed.pins= => seed.pins => none or the default
        distribution=kubadm; kubeadm.kubeUser=true => distribution => k3s or kubeadm
        version=v1.34.3 => version => +k3s1
        distribution=kubeadm => version => remove the +k3s
        distribution=kubeadm; version=1.30 => version => full version
        distribution=kubeadm; version=1.14.9 => version => v1.15.0
        distribution=kubeadm; version=1.30.1; k3s.config.debug=true => k3s => is kubeadm
        distribution=kubeadm; version=1.30.1; datastore.endpoint=postgres://db => datastore.endpoint => etcd
        kubeadm.kubeUser=true => kubeadm => is k3s
        endpoint=010.0.0.5 => endpoint => not a host
        apiPort=0 => apiPort => 1 to 65535
        apiPort=70000 => apiPort => 65535
        tlsSans=a.example => tlsSans => not a list
        tlsSans=[a.example:6443] => tlsSans[0] => no scheme, port
        tls_sans=[a] => tls_sans => did you mean `tlsSans`
        podCidrs=[10.42.0.5/16] => podCidrs[0] => write 10.42.0.0/16
        podCidrs=[10.1.0.0/16, 10.2.0.0/16] => podCidrs[1] => second network
        podCidrs=[10.0.0.0/8]; serviceCidrs=[10.43.0.0/16] => serviceCidrs[0] => overlaps
        podCidrs=[10.0.0.0/8] => podCidrs[0] => overlaps 10.43.0.0/16
        podCidrs=["fd00::/56"]; serviceCidrs=[10.43.0.0/16] => serviceCidrs => families
        datastore.endpoint=db:5432 => datastore.endpoint => postgres://
        datastore.endpoint=https://e:2379; datastore.ca=/ca.crt => datastore.ca => {file: PATH}
        datastore.endpoint=https://e:2379; datastore.cert.file=c.pem => datastore.key => both
        artifacts.mirror=ftp://m => artifacts.mirror => http
        k3s.token=abcdef.0123456789abcdef => k3s.token => bootstrap
        k3s.token={env: A, file: b} => k3s.token => more than one
        k3s.token.env=$TOKEN => k3s.token.env => no $
        k3s.token.exec=cat a | head => k3s.token.exec => no shell
        k3s.config.debug=on => k3s.config.debug => write true
        k3s.config.node-name=a => k3s.config.node-name => use `name`
        k3s.config.etcd-s3-secret-key.env=A => k3s.config.etcd-s3-secret-key => no map
        pools.agent.count=1 => pools => no pool has servers
        pools.seed.role=server => pools.seed => not `seed`
        pools.server.k3s.token=password => pools.server.k3s.token => whole cluster
        pools.server.name=a-{host} => pools.server.name => {hostname}
        pools.server.name=a; pools.server.count=3 => pools.server.name => every node
        pools.server.providerId=x://{uuid} => pools.server.providerId => placeholders
        pools.server.taints= => pools.server.taints => none or the default
        pools.server.taints=[a=b] => pools.server.taints[0] => NoSchedule
        pools.server.taints=["a b:NoExecute"] => pools.server.taints[0] => not a key
        pools.server.labels.a=b c => pools.server.labels.a => not a value
        pools.server.labels.a=null => pools.server.labels.a => quotes
        pools.server.labels.nodeseed/id=a => pools.server.labels.nodeseed/id => reserved
        pools.server={}; pools.a.labels["node-role.kubernetes.io/etcd"]=a => pools.a.labels["node-role.kubernetes.io/etcd"] => marks servers
        pools.server={}; pools.a.kubeconfig.users=[root] => pools.a.kubeconfig.users => servers only
        pools.server.kubeconfig.users=[-r] => pools.server.kubeconfig.users[0] => user
        pools.server.kubeconfig.context=a b => pools.server.kubeconfig.context => context
        pools.server.kubectl=k$(x) => pools.server.kubectl => one word
        pools.server.env.1A=b => pools.server.env.1A => variable
        pools.server.env.A="a\nb" => pools.server.env.A => one line
        pools.server.files=[{path: etc/a, content: b}] => pools.server.files[0].path => absolute
        pools.server.files=[{path: /a, content: b, mode: 0999}] => pools.server.files[0].mode => octal
        pools.server.host.modules=[a b] => pools.server.host.modules[0] => module
        pools.server.host.sysctls["a/../b"]=1 => pools.server.host.sysctls["a/../b"] => sysctl
        pools.server.host.ignoreChecks=[Swap, time] => pools.server.host.ignoreChecks[1] => clock
        tlsSans[4]=a => tlsSans[4] => no such place
    "#;
    each_is_the_only_mistake(rows, |sets| cluster(SMALL, sets).err());
}

#[test]
fn in_a_node_that_joins() {
    let rows = r#"
        version= => version => missing
        join.caHash= => join.caHash => impostor
        join.token=password => join.token => kubeadm token create
        join.token.file=token.txt => join.token.file => absolute
        role=server => join.certificateKey => upload-certs
        role=server; distribution=k3s; version=stable => join.token => only agents
        distribution=k3s; version=stable; join.token=K10abc::x => join.token => cut short
        node.labels["kubernetes.io/role"]=a => node.labels["kubernetes.io/role"] => put it in the pool
        node.count=2 => node.count => one machine
        node.role=agent => node.role => one machine
    "#;
    each_is_the_only_mistake(rows, |sets| node(JOIN, sets).err());
    let token = format!("join.token=K10{}::node:password", "a".repeat(64));
    node(JOIN, &["distribution=k3s", "version=stable", "join.caHash=", &token]).unwrap();
}

#[test]
fn in_a_node_with_a_seed_or_on_its_own() {
    let key = RootKey::from_bytes([1; 32]).keyring(0, 0).server.expose();
    let head = "apiVersion: nodeseed/v1\nkind: Node\nrole: server\nnode: {labels: {kubernetes.io/role: a}}\n";
    let rows = "
        role=agent; node= => seed.key => other role
        seed.key=nsk1-server-00 => seed.key => cut short
        version=stable => version => `join` only
        pool=seed => pool => not `seed`
        seed= =>  => add one of
        cluster={name: a, distribution: k3s, version: stable} => cluster => only one of
    ";
    each_is_the_only_mistake(rows, |sets| {
        node(&format!("{head}seed: {{url: 'https://s', key: {key}}}"), sets).err()
    });
    let rows = "
        role=agent; node= => role => only a server
        pool=gpu => pool => no pool of servers
        cluster.seed.url=https://s => cluster.seed => no seed
        node.kubeadm.kubeUser=true => node.kubeadm => is k3s
    ";
    let text = format!("{head}cluster: {{name: a, distribution: k3s, version: stable}}");
    each_is_the_only_mistake(rows, |sets| node(&text, sets).err());
}

#[test]
fn all_are_reported_at_once_with_their_lines() {
    let text = (CLUSTER.replace("name: demo", "nmae: demo").replace("10.42.0.0", "10.42.0.1"))
        .replace("count: 3", "count: three")
        .replace("\"agent-{id}\"", "{id}")
        .replace("swap: keep", "swap: keep\n      Swap: disable");
    let found = cluster(text, &[]).unwrap_err();
    let places: Vec<_> =
        found.iter().map(|mistake| format!("{} {}", mistake.line.unwrap(), mistake.key)).collect();
    let expected = [
        "3 nmae",
        "11 podCidrs[0]",
        "27 pools.server.count",
        "32 pools.agent.name",
        "47 pools.agent.host.swap",
    ];
    assert_eq!(places, expected);
}

#[test]
fn what_is_not_plain_yaml_or_is_too_much_is_named() {
    let bomb: String =
        (0..12).map(|n| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(9))).collect();
    for (more, cause) in [
        ("k3s:\n\tconfig: {}\n".into(), "tab"),
        ("```\n".into(), "Markdown"),
        ("cni:\u{a0}none\napiPort: 1\n".into(), "no-break"),
        ("cni:\u{a0}none\n\n# The port\napiPort: 1\n".into(), "no-break"),
        ("---\nname: other\n".into(), "second document"),
        ("endpoint: !vault abc\n".into(), "tags"),
        ("\0endpoint: a\n".into(), "not UTF-8"),
        ("endpoint: {{ vip }}\n".into(), "as a key"),
        ("k3s: &a {config: *a}\n".into(), "its own anchor"),
        (format!("a: {}{}\n", "[".repeat(40), "]".repeat(40)), "32 levels"),
        (format!("a0: &a0 x\n{bomb}"), "50000 keys and values"),
        (format!("a: &a {}\nb: [{}]\n", "x".repeat(100_000), "*a,".repeat(50)), "4 MiB"),
    ] {
        let found = small(&more).unwrap_err();
        assert!(found[0].cause.contains(cause) && found[0].line >= Some(7), "{cause}: {found:?}");
    }
}

#[test]
fn no_mistake_shows_a_secret() {
    for slip in [
        "k3s: {token:hunter2}",
        "k3s: {token: abc,hunter2}",
        "k3s: {token: [hunter2]}",
        "k3s: {token: *hunter2}",
        "k3s: {token: !hunter2 }",
        "k3s: {token: {env: 'hunter2!'}}",
        "k3s: {tokn: hunter2}",
        "k3s: {config: {token: hunter2}}",
        "k3s: hunter2",
        "datastore: {endpoint: 'oracle://u:hunter2@db'}",
        "pools: {server: {env: {PASSWORD=hunter2}}}",
    ] {
        let shown = format!("{:?}", small(slip).unwrap_err());
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}
