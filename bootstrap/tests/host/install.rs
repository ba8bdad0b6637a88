use crate::machine::{Machine, assert_has, env};
use crate::web::{Request, Web, response, serve};
use nodeseed_core::model::step::{Artifact, Command, Placement, Step};
use sha2::{Digest, Sha256};

const K3S: &str = "0123456789abcdefghijklmnopqrstuvwxyz";
const PLACE: &str = "/usr/local/bin/k3s";
const DOWNLOADS: &str = "/var/lib/nodeseed/downloads";
const ALL: usize = usize::MAX;

fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn install(base: &str) -> Step {
    let placement = Placement::File { path: PLACE.into(), mode: 0o755 };
    Step::Install(Artifact { source: format!("{base}/k3s"), checksums: format!("{base}/sums"), placement })
}

/// Serves a good checksum list, and the program as `answer` says.
async fn mirror(answer: impl Fn(&Request, usize) -> Vec<u8> + Send + 'static) -> Web {
    Web::start(move |request, earlier| match request.target.ends_with("/sums") {
        true => response("200 OK", format!("{}  k3s-arm64\n{}  k3s\n", digest(""), digest(K3S)).as_bytes()),
        false => answer(request, earlier),
    })
    .await
}

#[tokio::test]
async fn a_download_that_keeps_breaking_is_resumed_and_then_never_repeated() {
    let (machine, web) = (Machine::new(), mirror(|request, _| serve(K3S.as_bytes(), request.from, 10)).await);
    machine.write("/usr/local/bin/.nodeseed-install-abandoned", "");
    machine.converges(&[install(&web.url)]).await;
    assert_eq!((machine.read(PLACE), machine.mode(PLACE)), (K3S.into(), 0o755));
    assert_eq!(web.offsets("/k3s"), [None, Some(10), Some(20), Some(30)]);
    assert_eq!(web.offsets("/sums").len(), 1);
    assert_eq!(machine.host.list("/usr/local/bin"), ["k3s"]);
    assert!(machine.host.list(DOWNLOADS).is_empty());

    machine.write(PLACE, "damaged");
    machine.converges(&[install(&web.url)]).await;
    assert_eq!(machine.read(PLACE), K3S);
}

#[tokio::test]
async fn a_later_run_goes_on_where_a_failed_one_ended() {
    let web = mirror(|request, earlier| serve(K3S.as_bytes(), request.from, [10, 0, ALL][earlier])).await;
    let machine = Machine::new();
    assert_has(&machine.refuses(install(&web.url)).await.cause, "was cut short");
    assert!(!machine.host.exists(PLACE));
    machine.converges(&[install(&web.url)]).await;
    assert_eq!(web.offsets("/k3s"), [None, Some(10), Some(10)]);
}

#[tokio::test]
async fn a_server_without_ranges_is_neither_appended_to_nor_asked_for_ever() {
    let web = mirror(|_, earlier| serve(K3S.as_bytes(), None, [10, 10, ALL][earlier])).await;
    let machine = Machine::new();
    machine.refuses(install(&web.url)).await;
    machine.converges(&[install(&web.url)]).await;
    assert_eq!(machine.read(PLACE), K3S);
}

#[tokio::test]
async fn a_spoilt_partial_download_is_started_over() {
    for kept in ["wrong".into(), K3S.repeat(2)] {
        let (machine, web) = (Machine::new(), mirror(|it, _| serve(K3S.as_bytes(), it.from, ALL)).await);
        machine.write(&format!("{DOWNLOADS}/{}-k3s", digest(K3S)), &kept);
        machine.converges(&[install(&web.url)]).await;
        assert_eq!(web.offsets("/k3s"), [Some(kept.len()), None]);
        assert_eq!(machine.read(PLACE), K3S);
    }
}

#[tokio::test]
async fn a_wrong_or_missing_file_leaves_the_old_one_in_place() {
    for (status, cause) in [("200 OK", "but the published checksum is"), ("404 Not Found", "answered 404")] {
        let (machine, web) = (Machine::new(), mirror(move |_, _| response(status, b"other")).await);
        machine.write(PLACE, "old");
        let problem = machine.refuses(install(&web.url.replace("//", "//me:password@"))).await;
        assert_has(&problem.cause, cause);
        assert!(problem.fix.is_some() && !problem.cause.contains("password"), "{problem:?}");
        assert_eq!(machine.read(PLACE), "old");
    }
}

#[tokio::test]
async fn a_program_that_the_image_holds_is_not_downloaded() {
    let (machine, web) = (Machine::new(), mirror(|_, _| vec![]).await);
    machine.host.apply(&[Step::file(PLACE, 0o755, K3S)]).await.unwrap();
    assert!(!machine.host.apply(&[install(&web.url)]).await.unwrap());
}

#[tokio::test]
async fn an_endless_checksum_list_is_refused() {
    let web = Web::start(|_, _| response("200 OK", &vec![b'a'; 2 << 20])).await;
    assert_has(&Machine::new().refuses(install(&web.url)).await.cause, "larger than 1 MiB");
}

#[tokio::test]
async fn a_server_that_says_nothing_times_out() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (machine, step) = (Machine::new(), install(&format!("http://{}", listener.local_addr().unwrap())));
    let accept_then_let_time_fly = async {
        let mut stream = listener.accept().await.unwrap().0;
        tokio::io::AsyncReadExt::read_u8(&mut stream).await.unwrap();
        tokio::time::pause();
        tokio::time::sleep(std::time::Duration::from_secs(3600)).await;
    };
    tokio::select! {
        problem = machine.refuses(step) => assert_has(&problem.cause, "timed out"),
        () = accept_then_let_time_fly => panic!("still waiting after an hour"),
    }
}

#[tokio::test]
async fn downloads_follow_redirects_and_use_the_proxy_unless_excepted() {
    let proxy = mirror(|_, _| serve(K3S.as_bytes(), None, ALL)).await;
    let origin = mirror(|request, _| match request.target.as_str() {
        "/k3s" => response("302 Found\r\nLocation: /v1%2Bk3s1", b""),
        _ => serve(K3S.as_bytes(), None, ALL),
    })
    .await;
    for (excepted, direct) in [("example.test", 0), ("example.test, 127.0.0.0/8", 1), ("*", 2)] {
        let mut machine = Machine::new();
        machine.host = machine.host.with_env(env(&[("http_proxy", &proxy.url), ("NO_PROXY", excepted)]));
        machine.converges(&[install(&origin.url)]).await;
        assert_eq!(proxy.offsets(&format!("{}/k3s", origin.url)).len(), 1, "{excepted}");
        assert_eq!(origin.offsets("/k3s").len(), direct, "{excepted}");
    }
    let host = Machine::new().host;
    let target = host.redirect_target(&format!("{}/k3s", origin.url)).await.unwrap();
    assert_eq!(target, format!("{}/v1%2Bk3s1", origin.url));
    assert_has(&host.redirect_target(&target).await.unwrap_err().to_string(), "answered 200");
}

#[tokio::test]
async fn a_local_file_is_verified_too_and_left_where_it_was() {
    let machine = Machine::new();
    machine.write("/airgap/sums", format!("\u{feff}{}\r\n", digest(K3S)));
    assert_has(&machine.refuses(install("/airgap")).await.cause, "/airgap/k3s is missing");
    machine.write("/airgap/k3s", &K3S[1..]);
    assert_has(&machine.refuses(install("/airgap")).await.cause, "published checksum");
    machine.write("/airgap/k3s", K3S);
    machine.converges(&[install("/airgap")]).await;
    assert_eq!([PLACE, "/airgap/k3s"].map(|path| machine.read(path)), [K3S; 2]);
}

#[tokio::test]
async fn an_archive_gives_its_regular_files_or_nothing() {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none()));
    for (path, kind, mode) in [("bin/ctr", b'0', 0o4777), ("bin/link", b'2', 0o777), ("README", b'0', 0o600)]
    {
        let (mut header, body) =
            (tar::Header::new_gnu(), if kind == b'0' { K3S.repeat(100) } else { "".into() });
        header.set_entry_type(tar::EntryType::new(kind));
        header.set_mode(mode);
        header.set_size(body.len() as u64);
        tar.append_data(&mut header, path, body.as_bytes()).unwrap();
    }
    let (machine, archive) = (Machine::new(), tar.into_inner().unwrap().finish().unwrap());
    let unpack = |bytes: &[u8]| {
        machine.write("/a.tgz", bytes);
        machine.write("/a.sha256", digest(bytes));
        let placement = Placement::Unpack { directory: "/opt/bin".into() };
        Step::Install(Artifact { source: "/a.tgz".into(), checksums: "/a.sha256".into(), placement })
    };
    assert_has(&machine.refuses(unpack(&archive[..7000])).await.cause, "cannot unpack it");
    assert!(machine.host.list("/opt/bin").is_empty());
    machine.converges(&[unpack(&archive)]).await;
    assert_eq!(machine.host.list("/opt/bin"), ["README", "ctr"]);
    assert_eq!(["/opt/bin/ctr", "/opt/bin/README"].map(|path| machine.mode(path)), [0o755, 0o644]);
}

#[tokio::test]
async fn files_are_fetched_while_earlier_steps_run_and_placed_only_in_their_turn() {
    let (machine, web) =
        (Machine::new(), mirror(|request, _| serve(K3S.as_bytes(), request.from, ALL)).await);
    let Step::Install(artifact) = install(&web.url) else { unreachable!() };
    let twin =
        Artifact { placement: Placement::File { path: "/opt/twin".into(), mode: 0o755 }, ..artifact.clone() };
    // It ends once both have arrived, and fails if either is in its place.
    let gate = format!(
        "#!/bin/sh\nPATH=/usr/bin:/bin\nfor _ in $(seq 600); do\n\
         [ \"$(cat .{DOWNLOADS}/* | wc -c)\" = {} ] && exec test ! -e .{PLACE} -a ! -e opt/twin\nsleep 0.1\ndone\nexit 1\n",
        2 * K3S.len()
    );
    machine.host.write("/usr/bin/gate", 0o755, &gate).unwrap();
    let steps = [Step::Run(Command::new("gate", &[])), Step::Install(artifact), Step::Install(twin)];
    assert!(machine.host.apply(&steps).await.unwrap());
    assert_eq!([PLACE, "/opt/twin"].map(|path| machine.read(path)), [K3S; 2]);
    assert!(machine.host.list(DOWNLOADS).is_empty());
}
