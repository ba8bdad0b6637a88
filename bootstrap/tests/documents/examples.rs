//! `docs/examples`, as far as they go without their platforms. `tests/examples` checks the Terraform module.

use crate::commands::{command, run};
use crate::git::Repository;
use crate::help::parsed;
use nodeseed::operator::directory::ClusterDir;
use nodeseed_core::spec::{Role, yaml};
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/examples");

/// A copy of an example, in which its README has made the files.
struct Example {
    dir: Repository,
    cluster: String,
}

impl Example {
    fn made(name: &str) -> Self {
        let dir = Repository::new();
        run(Command::new("cp").arg("-r").arg(format!("{EXAMPLES}/{name}/.")).arg(dir.path()), 0);
        fs::create_dir(dir.path().join("www")).unwrap();
        fs::write(dir.path().join("www/nodeseed"), "only its checksum is taken").unwrap();
        let readme = fs::read_to_string(dir.path().join("README.md")).unwrap();
        let script = scripts(readme.split_once("\n## Make the files\n").unwrap().1).next().unwrap();
        let programs = Path::new(env!("CARGO_BIN_EXE_nodeseed")).parent().unwrap();
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(dir.path()).env("PATH", path).env_remove("NODESEED_ROOT_KEY");
        assert_eq!(run(&mut shell, 0).1, "", "{name} draws a warning");
        let cluster = parsed(script.lines().next().unwrap())[2].clone();
        let example = Self { dir, cluster };
        let spec = example.read(&format!("{}/cluster.yaml", example.cluster));
        assert_eq!(spec, example.read("cluster.yaml"));
        example.nodeseed(&format!("render {}", example.cluster));
        assert!(example.dir.stage_all().contains(&format!("{}/cluster.yaml", example.cluster)));
        example
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.dir.path().join(file)).unwrap()
    }

    fn nodeseed(&self, arguments: &str) -> String {
        run(&mut command(&self.dir, arguments), 0).0
    }

    /// Checks that a machine with this file would be a node of that role in the cluster, and returns its plan.
    fn node(&self, file: &str, role: Role) -> String {
        let report: Value = serde_json::from_str(&self.nodeseed(&format!("validate {file} --json"))).unwrap();
        assert_eq!(report, json!({"valid": true, "kind": "Node", "mistakes": [], "warnings": []}), "{file}");
        let document = nodeseed::userdata::load(&self.dir.path().join(file)).unwrap().unwrap();
        let cluster = ClusterDir::load(&self.dir.path().join(&self.cluster), &[]).unwrap();
        assert_eq!((document.role, document.seed.unwrap().url.as_str()), (role, cluster.seed_url()));
        self.nodeseed(&format!("plan {file} --cluster {}", self.cluster))
    }

    /// Checks `DIR/ROLE.user-data`.
    fn nodes_in(&self, dir: &str) {
        for role in [Role::Server, Role::Agent] {
            self.node(&format!("{dir}/{}.user-data", role.name()), role);
        }
    }
}

fn scripts(page: &str) -> impl Iterator<Item = &str> {
    page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0)
}

#[test]
fn each_example_is_listed_and_its_other_commands_parse() {
    let index = fs::read_to_string(format!("{EXAMPLES}/README.md")).unwrap();
    let entries = fs::read_dir(EXAMPLES).unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<PathBuf> = entries.filter(|path| path.is_dir()).collect();
    assert_eq!(examples.len(), 4, "each example has a test below");
    for example in examples {
        assert!(index.contains(&format!("({}/README.md)", example.file_name().unwrap().display())));
        let readme = fs::read_to_string(example.join("README.md")).unwrap();
        let lines =
            scripts(&readme).skip(1).flat_map(str::lines).filter(|line| line.starts_with("nodeseed "));
        assert!(lines.map(parsed).filter(|words| words[1] == "up").count() == 1, "{}", example.display());
    }
}

#[test]
fn proxmox() {
    let example = Example::made("proxmox");
    example.nodes_in("snippets");
    let addons = example.nodeseed("plan snippets/server.user-data --cluster homelab --addons");
    assert!(addons.contains("IPAddressPool") && addons.contains("192.168.30.80-192.168.30.90"), "{addons}");
    example.nodeseed("plan snippets/server.user-data --cluster homelab --out founder");
    let pod = example.read("founder/var/lib/rancher/k3s/agent/pod-manifests/nodeseed-kube-vip.yaml");
    assert!(pod.contains("192.168.30.222"), "{pod}");
    example.dir.stage_all();
}

#[test]
fn raspberry_pi() {
    let example = Example::made("raspberry-pi");
    example.nodes_in("cards");
    let card = yaml::read(example.read("cards/server.user-data").as_bytes()).unwrap();
    let spec = ClusterDir::load(&example.dir.path().join("pis"), &[]).unwrap().spec;
    assert_eq!(card["users"][0]["name"], spec.pool("server").kubeconfig.users[0]);
    assert!(spec.pools.values().all(|pool| pool.host.allow_reboot == Some(true)));
}

#[test]
fn flatcar_rack() {
    let example = Example::made("flatcar-rack");
    for role in [Role::Server, Role::Agent] {
        let script = example.read(&format!("www/{}.ipxe", role.name()));
        let url = script.split_once("ignition.config.url=http://10.10.0.1:8080/").unwrap().1;
        let file = format!("www/{}", url.split_whitespace().next().unwrap());
        let plan = example.node(&file, role);
        let downloads: Vec<_> = plan.lines().filter(|step| step.contains("/k3s/v1.")).collect();
        let is_mirrored = |step: &&str| step.contains("http://10.10.0.1:8080/site/k3s/");
        assert!(
            !downloads.is_empty() && downloads.iter().all(is_mirrored) && !plan.contains("github"),
            "{plan}"
        );
        let ignition: Value = serde_json::from_str(&example.read(&file)).unwrap();
        let root = format!("root=LABEL={}", ignition["storage"]["filesystems"][0]["label"].as_str().unwrap());
        assert!(script.split_whitespace().any(|word| word == root), "{script}");
    }
    let needs: Value = serde_json::from_str(&example.nodeseed("artifacts rack --json")).unwrap();
    let mirrors = ClusterDir::load(&example.dir.path().join("rack"), &[]).unwrap().spec.registries.mirrors;
    let images = needs["images"].as_array().unwrap();
    let is_mirrored =
        |image: &Value| mirrors.contains_key(image.as_str().unwrap().split('/').next().unwrap());
    assert!(!images.is_empty() && images.iter().all(is_mirrored), "{images:?}");
}

#[test]
fn aws() {
    let example = Example::made("aws");
    example.nodes_in("prod");
    for state in ["terraform.tfstate", "terraform.tfstate.backup", "tfplan"] {
        fs::write(example.dir.path().join(state), "").unwrap();
        assert!(!example.dir.stage_all().contains(&state.into()));
    }
    // A node also looks into its user-data, and must pass over this script.
    assert!(nodeseed::userdata::load(&example.dir.path().join("user-data.tftpl")).unwrap().is_none());
}

/// A cluster directory, and its seed's port on loopback, where nothing listens yet.
pub fn before_the_seed_is_up() -> (TempDir, TcpSocket) {
    let (dir, port) = (tempfile::tempdir().unwrap(), TcpSocket::new_v4().unwrap());
    port.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let init = format!("init demo --seed https://{} --distribution k3s", port.local_addr().unwrap());
    run(&mut command(&dir, &init), 0);
    (dir, port)
}

/// A double of the directory's seed. Gives its answers in turn, and returns the requests' methods.
pub async fn answer(dir: &TempDir, listener: TcpListener, answers: &[(u16, &str)]) -> Vec<String> {
    let config = yaml::read(&fs::read(dir.path().join("demo/seed.yaml")).unwrap()).unwrap();
    let key = rcgen::KeyPair::from_pem(config["tls"]["key"].as_str().unwrap()).unwrap();
    let certificate = rcgen::CertificateParams::default().self_signed(&key).unwrap().der().clone();
    #[allow(deprecated, reason = "the provider that the product uses")]
    let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = tls.with_single_cert(vec![certificate], key.serialize_der().try_into().unwrap()).unwrap();
    let (tls, mut methods) = (tokio_rustls::TlsAcceptor::from(Arc::new(tls)), Vec::new());
    for (status, body) in answers {
        let mut socket = BufReader::new(tls.accept(listener.accept().await.unwrap().0).await.unwrap());
        let mut line = String::new();
        socket.read_line(&mut line).await.unwrap();
        methods.extend(line.split(' ').next().map(String::from));
        let head = format!("HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: {}", body.len());
        socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
        socket.flush().await.unwrap();
        let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
    }
    methods
}

/// Starts the seed only once `open` has said that it waits. Returns the exit status and the requests' methods.
async fn open_before_the_seed(answers: &[(u16, &str)]) -> (TempDir, Option<i32>, Vec<String>) {
    let (dir, port) = before_the_seed_is_up();
    let mut open = tokio::process::Command::from(command(&dir, "open demo --timeout 5m"));
    let mut open = open.stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut said = BufReader::new(open.stderr.take().unwrap()).lines();
    assert!(said.next_line().await.unwrap().unwrap().starts_with("waiting for the seed: "));
    let both = async { tokio::join!(open.wait(), answer(&dir, port.listen(8).unwrap(), answers)) };
    let (status, methods) = tokio::time::timeout(std::time::Duration::from_secs(60), both).await.unwrap();
    (dir, status.unwrap().code(), methods)
}

#[test]
fn open_waits_only_with_a_timeout_and_no_longer() {
    let (dir, _port) = before_the_seed_is_up();
    assert!(!run(&mut command(&dir, "open demo"), 1).1.contains("waiting"));
    let (_, stderr) = run(&mut command(&dir, "open demo --timeout 2"), 3);
    assert!(stderr.contains("error: timed out after 2 s: ") && stderr.contains("the seed"), "{stderr}");
    assert!(!dir.path().join("demo/opened.json").exists());
}

#[tokio::test]
async fn open_waits_for_a_seed_that_comes_late_but_not_for_one_that_refuses_its_key() {
    let starting = (503, r#"{"kind": "unavailable", "message": ""}"#);
    let closed = (200, r#"{"storeId": "late", "tag": "t", "state": "closed", "era": 0, "records": []}"#);
    let (dir, status, methods) =
        open_before_the_seed(&[starting, starting, closed, closed, closed, closed]).await;
    assert_eq!((status, methods.join(" ").as_str()), (Some(0), "GET GET GET GET GET POST"));
    assert!(fs::read_to_string(dir.path().join("demo/opened.json")).unwrap().contains("late"));

    let refusal = (401, r#"{"kind": "unauthorized", "message": ""}"#);
    assert_eq!(open_before_the_seed(&[refusal, refusal]).await.1, Some(1));
}
