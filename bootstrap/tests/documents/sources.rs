//! Where a node looks for its document.

use crate::JOIN;
use crate::machine::Machine;
use crate::machine::metadata::{MetadataDouble, Provider};
use crate::wrap::{cloud_config, gzip, literal};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed::userdata::{KEPT_PATH, Located, Sources};
use nodeseed_core::spec::NODE_DOCUMENT_PATH;
use nodeseed_protocol::sha256_hex;
use std::net::Ipv4Addr;

/// The kernel here may know no ISO 9660, so a drive is a directory, and these copy it.
const MOUNT: &str =
    "#!/bin/sh\n[ \"$4\" = ro,nodev,noexec,nosuid ] && echo >>mounts && /bin/cp -R \".$5/.\" \"$6\"\n";
const UMOUNT: &str = "#!/bin/sh\n/bin/rm -rf \"${1:?}\"/user-data \"$1\"/openstack\n";

fn named(name: &str) -> String {
    format!("{JOIN}  name: {name}\n")
}

fn sources(machine: &Machine) -> Sources {
    Sources::new(&machine.host(), NODE_DOCUMENT_PATH.as_ref())
}

async fn find(machine: &Machine) -> Located {
    sources(machine).find(false).await.unwrap().unwrap()
}

async fn refusal(machine: &Machine) -> String {
    sources(machine).find(false).await.err().unwrap().to_string()
}

/// Hetzner's double asks for no header, so it will do for a web server.
fn serving(bytes: &[u8]) -> (MetadataDouble, String) {
    let web = MetadataDouble::start(Provider::Hetzner, Ipv4Addr::LOCALHOST.into()).unwrap();
    web.set("/agent", bytes);
    let cmdline = format!("quiet nodeseed.url={}/agent nodeseed.sha256={}\n", web.url, sha256_hex(bytes));
    (web, cmdline)
}

#[tokio::test]
async fn the_sources_are_tried_in_the_order_of_the_manual() {
    let (machine, metadata) = Machine::at(Provider::Aws);
    machine.write("/usr/bin/mount", MOUNT);
    machine.write("/usr/bin/umount", UMOUNT);
    let order = [
        (NODE_DOCUMENT_PATH, NODE_DOCUMENT_PATH),
        ("/etc/nodeseed/config.d/all.yaml", "/etc/nodeseed/config.d"),
        ("/var/lib/cloud/instance/user-data.txt", "cloud-init: /var/lib/cloud/instance/user-data.txt"),
        ("/var/lib/cloud/instance/user-data.txt.i", "cloud-init: /var/lib/cloud/instance/user-data.txt.i"),
        ("/var/lib/cloud/instance/vendor-data.txt", "cloud-init: /var/lib/cloud/instance/vendor-data.txt"),
        ("/proc/cmdline", "kernel command line: http://127.0.0.1:"),
        ("/run/credentials/@system/nodeseed.config", "systemd credential: /run/credentials/@system"),
        ("/sys/firmware/qemu_fw_cfg/by_name/opt/nodeseed/config/raw", "QEMU fw_cfg: "),
        ("/dev/disk/by-label/CIDATA/user-data", "drive: user-data on /dev/disk/by-label/CIDATA"),
        ("/dev/disk/by-label/config-2/openstack/latest/user_data", "drive: openstack/latest/user_data on "),
    ];
    let (_web, cmdline) = serving(&gzip(JOIN));
    for (path, _) in order {
        machine.write(path, if path == "/proc/cmdline" { &cmdline } else { JOIN });
    }
    metadata.set("/latest/user-data", gzip(cloud_config(&[literal(JOIN)])));
    for (path, source) in order {
        let found = find(&machine).await;
        assert!(found.source.starts_with(source), "{} for {source}", found.source);
        assert_eq!(found.document, crate::node(JOIN, &[]).unwrap());
        machine.remove(path);
    }
    assert_eq!(metadata.requests(), 0);
    assert_eq!(find(&machine).await.source, "metadata service: AWS user-data");
    assert!(machine.host().list("/run/nodeseed/drive").is_empty(), "a drive is left mounted");
}

#[tokio::test]
async fn a_node_that_has_begun_needs_no_server() {
    let machine = Machine::new();
    let (web, cmdline) = serving(named("first").as_bytes());
    machine.write("/proc/cmdline", cmdline);
    let mut first = find(&machine).await;
    first.keep(&machine.host()).unwrap();
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&machine.path(KEPT_PATH).metadata().unwrap()) & 0o777,
        0o600
    );

    web.refuse_with(Some(404));
    let again = sources(&machine).find(true).await.unwrap().unwrap();
    assert_eq!((&again.document, &again.source, web.requests()), (&first.document, &first.source, 1));
    assert_eq!(sources(&machine).find_at_hand().unwrap().unwrap().document, first.document);
    assert!(refusal(&machine).await.contains("answered 404"), "a blank node asks again");

    let kept = std::fs::read_to_string(machine.path(KEPT_PATH)).unwrap();
    machine.write(KEPT_PATH, kept.replace("\"format\":1", "\"format\":2"));
    assert!(sources(&machine).find(true).await.err().unwrap().to_string().contains("newer"));
    machine.write(NODE_DOCUMENT_PATH, named("second"));
    assert_eq!(sources(&machine).find(true).await.unwrap().unwrap().document.node.name.unwrap(), "second");
}

#[tokio::test]
async fn a_waiting_node_asks_and_mounts_once_but_notices_a_new_file() {
    let (machine, metadata) = Machine::at(Provider::DigitalOcean);
    metadata.set("/metadata/v1/user-data", "#!/bin/sh\n");
    machine.write("/usr/bin/mount", MOUNT);
    machine.write("/usr/bin/umount", UMOUNT);
    machine.write("/dev/disk/by-label/cidata/user-data", "#cloud-config\npackages: [a]\n");
    let mut sources = sources(&machine);
    for _ in 0..5 {
        assert!(sources.find(false).await.unwrap().is_none());
    }
    assert_eq!((metadata.requests(), std::fs::read(machine.path("mounts")).unwrap().len()), (1, 1));
    machine.write("/run/credentials/nodeseed.service/nodeseed.config", JOIN);
    assert!(sources.find(false).await.unwrap().is_some());
}

#[tokio::test]
async fn the_metadata_service_is_left_alone_where_another_has_fetched_from_it() {
    // Ignition's sign outlasts a reset, and on Azure cloud-init may have read the custom data alone.
    for (provider, sign, is_asked) in [
        (Provider::Gcp, "/var/lib/cloud/instance/user-data.txt", false),
        (Provider::Gcp, "/etc/.ignition-result.json", true),
        (Provider::Azure, "/var/lib/cloud/instance/user-data.txt", true),
    ] {
        let (machine, metadata) = Machine::at(provider);
        machine.write(sign, "");
        assert!(sources(&machine).find(false).await.unwrap().is_none());
        assert_eq!(metadata.requests() > 0, is_asked, "{provider:?} {sign}");
    }
    let machine = Machine::new();
    machine.write("/var/lib/waagent/CustomData", BASE64_STANDARD.encode(named("azure")));
    assert!(find(&machine).await.source.starts_with("Azure custom data"));
}

#[tokio::test]
async fn a_wrong_command_line_is_reported_and_not_passed_over() {
    let machine = Machine::new();
    machine.write("/run/credentials/@system/nodeseed.config", JOIN);
    let (web, cmdline) = serving(JOIN.as_bytes());
    let (url, sum) = (format!("nodeseed.url={}/agent", web.url), sha256_hex(JOIN));
    for (line, expected) in [
        (url.clone(), "plain HTTP with no checksum"),
        (format!("{url} nodeseed.sha256={}", &sum[1..]), "not a SHA-256"),
        (format!("{url} nodeseed.sha256={}", sha256_hex("other")), "does not have the checksum"),
        (format!("nodeseed.sha256={sum}"), "has no nodeseed.url"),
        (format!("nodeseed.url=tftp://127.0.0.1/a nodeseed.sha256={sum}"), "not an http or https URL"),
        (serving(b"#!/bin/sh\n").1, "holds no node document"),
    ] {
        machine.write("/proc/cmdline", line);
        let said = refusal(&machine).await;
        assert!(said.contains(expected), "{expected}: {said}");
    }
    let sum = sum.to_uppercase();
    machine.write(
        "/proc/cmdline",
        format!("nodeseed.url=x \"{url}\" nodeseed.sha256=\"{sum}\" a=\"b nodeseed.url=y\""),
    );
    assert!(find(&machine).await.source.starts_with("kernel"));
    machine.write("/proc/cmdline", cmdline);
    machine.write("/.dockerenv", "");
    assert!(find(&machine).await.source.starts_with("systemd"), "a container has its host's command line");
}

#[tokio::test]
async fn drop_ins_lie_over_a_document_from_any_source_and_are_named_in_mistakes() {
    let machine = Machine::new();
    machine.write("/etc/nodeseed/config.d/20-b.yml", "node: {labels: {disk: null, rack: 1.30}}\n");
    machine.write("/etc/nodeseed/config.d/10-a.yaml", "\u{feff}node:\r\n  labels: {rack: a, row: b}\r\n");
    machine.write("/etc/nodeseed/config.d/30-empty.yaml", "# nothing\n");
    machine.write("/etc/nodeseed/config.d/10-a.yaml.bak", "a: [");
    assert!(sources(&machine).find(false).await.unwrap().is_none());
    machine.write("/var/lib/cloud/instance/user-data.txt", JOIN);
    let labels = find(&machine).await.document.node.labels;
    assert_eq!(serde_json::json!(labels), serde_json::json!({"rack": "1.30", "row": "b"}));
    machine.write("/etc/nodeseed/config.d/15.yaml", "\nnode:\n  lables: {}\n");
    let said = refusal(&machine).await;
    assert!(said.starts_with("/etc/nodeseed/config.d/15.yaml:3: node.lables: unknown key"), "{said}");
}

#[tokio::test]
async fn only_a_template_is_read_from_what_cloud_init_made_of_it() {
    let machine = Machine::new();
    let keyed = |name: &str| format!("#cloud-config\nnodeseed:\n  {}", named(name).replace('\n', "\n  "));
    machine.write("/var/lib/cloud/instance/user-data.txt", keyed("1.30"));
    machine.write("/var/lib/cloud/instance/cloud-config.txt", keyed("1.3"));
    assert_eq!(find(&machine).await.document.node.name.unwrap(), "1.30");
    let template = format!("## template: jinja\n{}", keyed("{{ v1.region }}"));
    machine
        .write("/var/lib/cloud/instance/user-data.txt.i", format!("Content-Type: text/jinja2\n\n{template}"));
    machine.write("/var/lib/cloud/instance/user-data.txt", template);
    assert_eq!(find(&machine).await.document.node.name.unwrap(), "1.3");
}
