//! `render` with its formats. The lab gives the same files to the real cloud-init and Ignition.

use crate::commands::{command, initialised, run};
use crate::wrap::{gzip, multipart};
use nodeseed::userdata;
use nodeseed_core::spec::yaml;
use nodeseed_protocol::sha256_hex;
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use tempfile::TempDir;

pub const DOWNLOAD: &str = "--download https://mirror.example.net/nodeseed?a='$b' --sha256 \
                        9F86D081884C7D659A2FEAA0C55AD015A3BF4F1B2B0B822CD15D6C15B0F00A08";

pub fn read(dir: &TempDir, name: &str) -> String {
    fs::read_to_string(dir.path().join(name)).unwrap()
}

/// Renders the agents' file with `own` merged in, and checks that it is valid and draws no warning.
fn merged(dir: &TempDir, own: impl AsRef<[u8]>, options: &str, name: &str) -> String {
    fs::write(dir.path().join("own"), own).unwrap();
    run(&mut command(dir, &format!("render demo --pool agent --out out --merge own{options}")), 0);
    let (said, _) = run(&mut command(dir, &format!("validate out/{name}")), 0);
    assert_eq!(said, format!("out/{name}: a valid Node document\n"));
    read(dir, &format!("out/{name}"))
}

#[test]
fn every_format_carries_the_same_document_privately() {
    let dir = initialised();
    let demo = dir.path().join("demo");
    let expected = userdata::load(&demo.join("server.user-data")).unwrap().unwrap();
    for (format, ending) in
        [("cloud-config", "user-data"), ("Ignition", "ign"), ("butane", "bu"), ("mime", "mime")]
    {
        for download in [String::new(), format!(" {DOWNLOAD}")] {
            let (_, warned) = run(&mut command(&dir, &format!("render demo --format {format}{download}")), 0);
            let path = demo.join(format!("server.{ending}"));
            assert_eq!(userdata::load(&path).unwrap().as_ref(), Some(&expected));
            assert_eq!((userdata::open(&path).unwrap().warnings, warned), (vec![], String::new()));
            assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
            assert_eq!(fs::read_to_string(path).unwrap().contains("9f86d081"), !download.is_empty());
        }
    }
}

#[test]
fn a_cloud_config_keeps_every_line_of_the_users() {
    let dir = initialised();
    let files = "write_files:\n  - path: /a\n    permissions: 0644\n    content: |\n      # in the file\n";
    for own in [
        String::new(),
        "---\npackages: [a]".into(),
        "write_files:\nruncmd:\n".into(),
        format!("# Mine\n{files}\n# Then\nruncmd:\n- echo 1.30\nssh_pwauth: no\n"),
        format!("runcmd:\n    - [a, b]\n{files}"),
    ] {
        let own = format!("#cloud-config\n{own}");
        let saved = format!("\u{feff}{}", own.replace('\n', "\r\n"));
        let text = merged(&dir, saved, &format!(" --format cloud-config {DOWNLOAD}"), "agent.user-data");
        let mut lines = text.lines();
        assert!(own.lines().all(|line| lines.any(|kept| kept == line)), "{text}");
        let config = yaml::read(text.as_bytes()).unwrap();
        assert_eq!(config["runcmd"].as_array().unwrap().last().unwrap()[4], "nodeseed.service");
        assert!(!own.contains(files) || config["write_files"][0]["content"] == "# in the file\n", "{text}");
    }
}

#[test]
fn what_cannot_be_added_to_becomes_a_part_before_ours() {
    let dir = initialised();
    let flow = "#cloud-config\nwrite_files: [{path: /a}]\n";
    let mime = String::from_utf8(multipart(&[("Content-Type: text/cloud-config", flow.as_bytes())])).unwrap();
    for own in ["#!/bin/sh\necho hello\n", flow, &mime] {
        let text = merged(&dir, gzip(own), "", "agent.user-data");
        assert!(text.starts_with("Content-Type: multipart/mixed"));
        assert!(text.find(own).unwrap() < text.find("Merge-Type").unwrap());
    }
    assert!(merged(&dir, "#!/bin/sh\necho é\n", " --format mime", "agent.mime").is_ascii());
}

#[test]
fn ignition_and_butane_keep_the_users_files_and_units() {
    let dir = initialised();
    let (file, unit) =
        (json!({"path": "/a", "mode": 420}), json!({"name": "nodeseed.service", "enabled": true}));
    let lists = json!({"storage": {"files": [file]}, "systemd": {"units": [unit]}});
    let mut own = lists.clone();
    own["ignition"] = json!({"version": "3.4.0"});
    let ignition: Value =
        serde_json::from_str(&merged(&dir, own.to_string(), " --format ignition", "agent.ign")).unwrap();
    assert_eq!(ignition["ignition"], own["ignition"]);
    let head = "variant: fcos\nversion: 1.5.0\n";
    let butane = merged(&dir, format!("{head}{}", yaml::write(&lists)), " --format butane", "agent.bu");
    for config in [ignition, yaml::read(butane.as_bytes()).unwrap()] {
        assert_eq!((&config["storage"]["files"][0], &config["systemd"]["units"]), (&file, &json!([unit])));
    }
    let links = format!("{head}storage:\n    links:\n    - path: /b\n");
    assert!(merged(&dir, &links, " --format butane", "agent.bu").starts_with(&links));
}

#[test]
fn an_ipxe_script_points_at_the_user_data_by_checksum() {
    let dir = initialised();
    let render = |options: &str| {
        run(
            &mut command(
                &dir,
                &format!("render demo --format ipxe --url http://10.0.0.5/a/ --out www{options}"),
            ),
            0,
        )
        .1
    };
    assert_eq!(render(" --pool agent"), "");
    let sum = sha256_hex(read(&dir, "www/agent.user-data"));
    let pointer = format!("nodeseed.url=http://10.0.0.5/a/agent.user-data nodeseed.sha256={sum}");
    assert!(read(&dir, "www/agent.ipxe").contains(&format!("/a/vmlinuz initrd=initrd.img {pointer}\n")));

    fs::write(dir.path().join("own"), "#!ipxe\r\nkernel linux \\\r\n  a=${mac} || shell\r\nboot\r\n")
        .unwrap();
    assert_eq!(render(" --pool agent --merge own"), "");
    assert_eq!(
        read(&dir, "www/agent.ipxe"),
        format!("#!ipxe\nkernel linux a=${{mac}} {pointer} || shell\nboot\n")
    );
}

#[test]
fn what_is_served_has_its_own_folder_and_holds_no_servers_key() {
    let dir = initialised();
    let www = dir.path().join("demo/www");
    // As version 0.1.0 left them.
    fs::create_dir(&www).unwrap();
    fs::copy(dir.path().join("demo/server.user-data"), www.join("server.user-data")).unwrap();
    fs::write(www.join("server.ipxe"), "kernel k nodeseed.url=http://a/server.user-data nodeseed.sha256=0")
        .unwrap();
    fs::copy(www.join("server.user-data"), www.join("server.old.user-data")).unwrap();
    let (_, warned) = run(&mut command(&dir, "render demo --format ipxe --url http://a"), 0);
    let mut names =
        Vec::from_iter(www.read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    assert_eq!(
        names.join(" "),
        ".gitignore agent.ipxe agent.user-data index.html server.ipxe server.user-data"
    );
    assert!(names.iter().all(|name| !read(&dir, &format!("demo/www/{name}")).contains("nsk1-server")));
    assert!(read(&dir, "demo/www/server.user-data").contains("nsk1-public-"));
    assert!(
        read(&dir, "demo/www/agent.user-data").contains("nsk1-agent-")
            && read(&dir, "demo/server.user-data").contains("nsk1-server-")
    );
    assert_eq!(warned, "");
    let served = www.join("agent.user-data");
    fs::set_permissions(&served, fs::Permissions::from_mode(0o640)).unwrap();
    run(&mut command(&dir, "render demo"), 0);
    assert_eq!(served.metadata().unwrap().mode() & 0o777, 0o640);

    let (_, said) = run(&mut command(&dir, "render demo --out demo/www"), 2);
    assert!(said.contains("both what is served and what is not"), "{said}");
}

#[test]
fn user_data_past_a_clouds_limit_draws_a_warning() {
    let dir = initialised();
    fs::write(dir.path().join("own"), format!("#!/bin/sh\n#{}\n", "x".repeat(33 << 10))).unwrap();
    let (_, warned) = run(&mut command(&dir, "render demo --pool agent --merge own"), 0);
    assert!(warned.contains("past the limit of AWS (16384), Hetzner (32768)\n"), "{warned}");
}

#[test]
fn a_refused_render_changes_nothing() {
    let dir = initialised();
    let before = read(&dir, "demo/agent.user-data");
    fs::write(dir.path().join("demo/server.user-data"), "#cloud-config\n").unwrap();
    let replace =
        r#"{"ignition": {"version": "3.3.0", "config": {"replace": {"source": "https://example.net"}}}}"#;
    for (own, options, expected) in [
        ("", "--merge demo/agent.user-data", "holds a node document already"),
        ("", "--merge demo/server.user-data", "would be overwritten"),
        ("", "--merge missing", "cannot be read"),
        ("packages: [a]", "--merge own", "cloud-init would pass it over"),
        ("#!/bin/sh", "--merge own --format cloud-config", "--format mime"),
        ("#cloud-config\nwrite_files: []", "--merge own --format cloud-config", "cannot be added to"),
        (r#"{"ignition": {"version": "2.2.0"}}"#, "--merge own --format ignition", "version 3"),
        (r#"{"ignition": {"version": "3.3.0"}, "storage": 1}"#, "--merge own --format ignition", "version 3"),
        (replace, "--merge own --format ignition", "would discard our part"),
        ("#!ipxe\nchain a", "--merge own --format ipxe --url http://a", "a `kernel` line"),
        ("", "--format ipxe", "--url"),
        ("", "--format ipxe --url http://a/$x", "no user, query"),
        ("", "--format ipxe --url http://a --out demo", "would give away a root key"),
        ("", "--format ipxe --url http://a --out .", "would give away a root key"),
        ("", "--format mime --url http://a", "goes with nothing else"),
        ("", "--download http://a", "--sha256"),
        ("", "--pool agents", "there is no pool agents"),
    ] {
        fs::write(dir.path().join("own"), own).unwrap();
        let (_, said) = run(&mut command(&dir, &format!("render demo {options}")), 2);
        assert!(said.contains(expected), "{options}: {said}");
    }
    assert_eq!(
        (read(&dir, "demo/agent.user-data"), read(&dir, "demo/server.user-data")),
        (before, "#cloud-config\n".into())
    );
}
