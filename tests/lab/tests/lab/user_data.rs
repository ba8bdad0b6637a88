//! What `render` writes, in the hands of the real cloud-init and Ignition.

mod long;

use std::fs;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use k3s_double::mirror::{Faults, Mirror};
use nodeseed_lab::metadata::{MetadataDouble, Provider};
use nodeseed_lab::{Cluster, Distribution, HOST, Image, Lab, Machine, Node, Run, product_dir};
use nodeseed_protocol::sha256_hex;
use serde_json::json;

const OWN_CONFIG: &str = "#cloud-config
# The user's own.
write_files:
  - path: /etc/own-file
    permissions: '0640'
    content: grüß dich
runcmd:
  - echo command >/etc/own-command
";
const OWN_IGNITION: &str = r#"{"ignition": {"version": "3.0.0"},
    "storage": {"files": [{"path": "/etc/own-file", "contents": {"source": "data:,hello"}}]}}"#;
const IGNITION: &str = "/opt/debian12/usr/lib/dracut/modules.d/30ignition/ignition";

fn own_multipart() -> String {
    let config = OWN_CONFIG.replace("grüß dich", "hello");
    format!(
        "Content-Type: multipart/mixed; boundary=own\nMIME-Version: 1.0\n\n\
         --own\nContent-Type: text/x-shellscript\n\n#!/bin/sh\necho script >/etc/own-script\n\
         --own\nContent-Type: text/cloud-config\n\n{config}\n--own--\n"
    )
}

/// Renders one pool, and returns the file `name`.
fn rendered(cluster: &Cluster, name: &str, own: Option<&str>, options: &[&str]) -> Result<Vec<u8>> {
    let pool = name.split('.').next().unwrap_or_default();
    let mut arguments = [&["--pool", pool, "--out", "out"], options].concat();
    if let Some(own) = own {
        fs::write(cluster.lab.home().join("own"), own)?;
        arguments.extend(["--merge", "own"]);
    } else {
        arguments.push("--no-merge");
    }
    arguments.extend((!options.contains(&"--download")).then_some("--no-download"));
    cluster.nodeseed("render", &arguments)?;
    Ok(fs::read(cluster.lab.home().join("out").join(name))?)
}

/// Debian 12's cloud-init checks the image's settings along with the user-data, and warns of the lab's empty `users`.
fn strict(machine: Machine) -> Machine {
    machine.file("/etc/cloud/cloud.cfg.d/95-users.cfg", 0o644, "users: [pi]\n")
}

fn gzip(lab: &Lab, bytes: &[u8]) -> Result<Vec<u8>> {
    Ok(lab.command("gzip").feed(bytes)?.output()?.stdout)
}

#[test]
#[ignore = "needs the lab"]
fn nodes_join_by_cloud_config_multipart_ignition_and_a_metadata_service() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let pools = r#"pools: {server: {role: server, count: 1}, agent: {role: agent, count: 2},
            cloud: {role: agent, count: 1, name: "{instanceId}", providerId: "{providerId}"}}"#;
        let cluster = Cluster::init(lab, "wrapped", Distribution::Kubeadm, pools)?;
        let program = fs::read(product_dir().join("nodeseed"))?;
        fs::create_dir(lab.dir().join("mirror"))?;
        fs::write(lab.dir().join("mirror/nodeseed"), &program)?;
        let _mirror =
            Mirror::start(SocketAddr::from((HOST, 8080)), lab.dir().join("mirror"), Faults::default())?;
        let (url, sum) = (format!("http://{HOST}:8080/nodeseed"), sha256_hex(&program));
        let stock = |format| ["--format", format, "--download", &url, "--sha256", &sum];

        let multipart = rendered(&cluster, "agent.mime", Some(&own_multipart()), &stock("mime"))?;
        let config = rendered(&cluster, "agent.ign", Some(OWN_IGNITION), &stock("ignition"))?;
        let aws = MetadataDouble::start(Provider::Aws, HOST.into())?;
        aws.set(
            Provider::Aws.user_data_path(),
            gzip(lab, &rendered(&cluster, "cloud.mime", None, &["--format", "mime"])?)?,
        );
        let [server, mixed, ignited, instance] = lab.power_on([
            strict(Machine::new("server", "")).user_data(&rendered(
                &cluster,
                "server.user-data",
                Some(OWN_CONFIG),
                &[],
            )?),
            strict(Machine::without_nodeseed("mixed")).user_data(&gzip(lab, &multipart)?),
            Machine::without_nodeseed("ignited").without_cloud_init().with_provisioners().file(
                "/config.ign",
                0o600,
                config,
            ),
            Machine::new("instance", "").without_cloud_init().in_cloud(Provider::Aws, &aws),
        ])?;
        cluster.start_seed()?;
        ignite(&ignited)?;
        cluster.up()?;
        cluster.kubectl().wait_for_ready_nodes(&["i-0abc", "ignited", "mixed", "server"])?;

        for node in [&server, &mixed] {
            node.wait_for_boot()?;
            assert_eq!(
                node.sh("cloud-init status --wait")?.trim_start_matches(['.', '\n']),
                "status: done\n"
            );
            // This cloud-init is too old to say "degraded", which later ones say after any warning.
            assert_eq!(node.sh("grep -E 'WARNING|ERROR|DEPRECATED' /var/log/cloud-init.log || true")?, "");
            assert_eq!(node.sh("stat -c %a /etc/own-file /etc/nodeseed/config.yaml")?, "640\n600\n");
            assert_eq!(node.status()?["source"], "/etc/nodeseed/config.yaml");
        }
        assert_eq!(server.sh("cat /etc/own-command /etc/own-file")?, "command\ngrüß dich");
        assert_eq!(mixed.sh("cat /etc/own-script /etc/own-command /etc/own-file")?, "script\ncommand\nhello");
        assert_eq!(ignited.sh("stat -c %a /etc/nodeseed/config.yaml; cat /etc/own-file")?, "600\nhello");

        // The file that cloud-init wrote is not the only way to the document.
        mixed.sh("rm /etc/nodeseed/config.yaml; systemctl restart nodeseed")?;
        mixed.wait_for_status("joined by what cloud-init stored", |status| {
            status["joined"] == true
                && status["source"] == "cloud-init: /var/lib/cloud/instance/user-data.txt"
        })?;
        the_instance_is_described_and_reboots_alone(&cluster, &instance, &aws)
    })
}

/// Runs Ignition's stages as an initramfs would, and then what the first boot after them does.
fn ignite(node: &Node) -> Result<()> {
    // Debian's build insists on relabelling for SELinux, which the node does not have.
    node.write("/etc/selinux/config", 0o644, "SELINUXTYPE=none\n")?;
    node.write("/usr/local/sbin/setfiles", 0o755, "#!/bin/sh\ncat >/dev/null\n")?;
    for stage in ["fetch", "files"] {
        node.sh(&format!(
            "LD_LIBRARY_PATH=/opt/debian12/usr/lib/x86_64-linux-gnu IGNITION_CONFIG_FILE=/config.ign \
             {IGNITION} --platform=file --root=/ --log-to-stdout --stage={stage}"
        ))?;
    }
    node.exec(&["systemctl", "--root=/", "preset", "nodeseed.service"])?;
    node.reboot()
}

fn the_instance_is_described_and_reboots_alone(
    cluster: &Cluster,
    node: &Node,
    aws: &MetadataDouble,
) -> Result<()> {
    let labels = [
        "topology.kubernetes.io/zone=eu-west-1b",
        "topology.kubernetes.io/region=eu-west-1",
        "node.kubernetes.io/instance-type=m7i.large",
    ];
    cluster.kubectl().wait_for_labels("i-0abc", &labels)?;
    assert_eq!(cluster.kubectl().get(&["node", "i-0abc"])?["spec"]["providerID"], "aws:///eu-west-1b/i-0abc");
    node.wait_until_joined()?;
    aws.refuse_with(Some(503));
    cluster.stop_seed();
    node.reboot()?;
    node.wait_for_status("joined", |status| status["joined"] == true && status["name"] == "i-0abc")?;
    let status = node.exec(&["nodeseed", "node", "status"])?;
    ensure!(status.contains("metadata service: AWS user-data"), "{status}");
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn the_real_validators_accept_what_render_writes() -> Result<()> {
    nodeseed_lab::test(|lab| {
        let cluster = Cluster::init(lab, "checked", Distribution::Kubeadm, "")?;
        let [node] =
            lab.power_on([Machine::without_nodeseed("judge").image(Image::Bare).with_provisioners()])?;
        node.wait_for_boot()?;
        node.sh(DEBIAN_13)?;
        let sum = sha256_hex("");
        let stock = ["--download", "https://mirror.example.net/nodeseed", "--sha256", &sum];
        let cases = [("seed", false, &[][..]), ("server", false, &[]), ("agent", true, &stock)];
        let accepts = |checker: &str, file: &[u8]| {
            node.write("/opt/debian13/file", 0o600, file)?;
            let outcome = node.command(&["sh", "-c", checker])?.outcome()?;
            // That one is about the chroot, and not about the file.
            let said = (outcome.stdout + &outcome.stderr).replace("[WARNING]: datasource not detected", "");
            let is_clean =
                !["warn", "deprecat", "skip"].iter().any(|word| said.to_lowercase().contains(word));
            ensure!(outcome.code == Some(0) && is_clean, "{checker}: {said}");
            Ok(())
        };
        for checker in [
            "cloud-init schema --config-file /opt/debian13/file",
            "chroot /opt/debian13 cloud-init schema --config-file /file",
        ] {
            assert!(
                accepts(checker, b"#cloud-config\nwrite_files: 1\n").is_err(),
                "{checker} checks nothing"
            );
            accepts(
                checker,
                &rendered(&cluster, "server.user-data", Some(disks_example("#cloud-config")?), &[])?,
            )?;
            for (pool, merges, options) in cases {
                accepts(
                    checker,
                    &rendered(&cluster, &format!("{pool}.user-data"), merges.then_some(OWN_CONFIG), options)?,
                )?;
            }
        }
        let checker = "/opt/debian12/usr/bin/ignition-validate /opt/debian13/file";
        assert!(accepts(checker, OWN_IGNITION.replace("/etc", "etc").as_bytes()).is_err());
        accepts(
            checker,
            &rendered(&cluster, "server.ign", Some(disks_example("{")?), &["--format", "ignition"])?,
        )?;
        for (pool, merges, options) in cases {
            let options = [&["--format", "ignition"], options].concat();
            accepts(
                checker,
                &rendered(&cluster, &format!("{pool}.ign"), merges.then_some(OWN_IGNITION), &options)?,
            )?;
        }

        let multipart = rendered(&cluster, "agent.mime", Some(&own_multipart()), &["--format", "mime"])?;
        assert_eq!(debian_13_boots(&node, &gzip(lab, &multipart)?)?, "done");
        let left =
            "cd /opt/debian13/etc; cat own-script own-command own-file; grep -c nsk1- nodeseed/config.yaml";
        assert_eq!(node.sh(left)?, "script\ncommand\nhello1\n");
        assert_eq!(
            debian_13_boots(&node, &rendered(&cluster, "agent.user-data", Some(OWN_CONFIG), &[])?)?,
            "done"
        );
        assert_eq!(debian_13_boots(&node, b"#cloud-config\nnodeseed: {}\n")?, "degraded done");

        a_drive_holds_the_user_data(&cluster, &node)
    })
}

/// The block on the manual's page about disks that begins so.
fn disks_example(beginning: &str) -> Result<&'static str> {
    let mut blocks =
        include_str!("../../../../docs/disks.md").split("```").filter_map(|it| Some(it.split_once('\n')?.1));
    blocks
        .find(|block| block.starts_with(beginning))
        .ok_or_else(|| anyhow::anyhow!("the page has no such block"))
}

/// Makes Debian 13's unpacked packages fit to be entered.
const DEBIAN_13: &str = "cd /opt/debian13
    cp /etc/passwd /etc/group etc/
    cp /etc/ssl/certs/ca-certificates.crt etc/ssl/certs/
    mkdir -p proc dev run var/log var/lib/cloud
    mount --rbind /proc proc
    mount --rbind /dev dev
    cat >etc/cloud/cloud.cfg.d/90-lab.cfg <<END
datasource_list: [NoCloud]
network: {config: disabled}
cloud_init_modules: [write_files]
cloud_config_modules: [runcmd]
cloud_final_modules: [scripts_user]
END";

/// Runs each stage of a first boot, and returns how cloud-init says that it ended.
fn debian_13_boots(node: &Node, user_data: &[u8]) -> Result<String> {
    node.sh("cd /opt/debian13; rm -rf var/lib/cloud/* run/cloud-init")?;
    node.write("/opt/debian13/var/lib/cloud/seed/nocloud/user-data", 0o600, user_data)?;
    node.write(
        "/opt/debian13/var/lib/cloud/seed/nocloud/meta-data",
        0o600,
        json!({"instance-id": "a"}).to_string(),
    )?;
    let stages = "for stage in 'init --local' init 'modules --mode config' 'modules --mode final'; do
        cloud-init $stage >&2; done; cloud-init status --format json";
    let outcome = node.command(&["chroot", "/opt/debian13", "sh", "-c", stages])?.outcome()?;
    let status: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap_or_default();
    eprintln!("{}", status["recoverable_errors"]);
    Ok(status["extended_status"].as_str().map_or(outcome.stderr, str::to_owned))
}

fn a_drive_holds_the_user_data(cluster: &Cluster, node: &Node) -> Result<()> {
    node.write("/drive.iso", 0o600, rendered(cluster, "agent.iso", None, &["--format", "nocloud-iso"])?)?;
    assert_eq!(
        node.sh("blkid -p -s TYPE -s LABEL /drive.iso")?,
        "/drive.iso: LABEL=\"CIDATA\" TYPE=\"iso9660\"\n"
    );
    let read = |name: &str| {
        let libraries = "LD_LIBRARY_PATH=/opt/debian12/usr/lib/x86_64-linux-gnu";
        node.sh(&format!("{libraries} /opt/debian12/usr/bin/isoinfo -J -i /drive.iso -x /{name}"))
    };
    assert_eq!(read("user-data")?, cluster.user_data("agent")?);
    ensure!(read("meta-data")?.starts_with("instance-id: nodeseed-"), "no instance id");
    Ok(())
}
