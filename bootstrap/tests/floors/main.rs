//! Holds the code to the floors in docs/contributing.md, and to what docs/architecture.md says of it.

mod source;

use source::{Crate, File, Module, Uses};
use std::collections::BTreeMap;

const PROGRAM: &str = "bootstrap/src";
const CORE: &str = "bootstrap/core/src";

/// Each top-level module's floor, counted from the top, as the manual's table for this crate has it.
fn floors(source: &str) -> BTreeMap<&'static str, usize> {
    let page = include_str!("../../../docs/contributing.md");
    let table = page.split_once(&format!("| In `{source}` |")).unwrap().1.lines().skip(2);
    let rows = table.map_while(|row| row.split('|').nth(1)).enumerate();
    rows.flat_map(|(floor, cell)| cell.split('`').skip(1).step_by(2).map(move |name| (name, floor))).collect()
}

/// The files that are in a cycle, or lead to one.
fn tangled(mut uses: Uses) -> Uses {
    loop {
        let before = uses.clone();
        uses.retain(|file, used| {
            used.retain(|other| before.contains_key(other));
            !used.is_empty() && before.values().any(|used| used.contains(file))
        });
        if uses == before {
            return uses;
        }
    }
}

/// The files that name any of `names`, each of which is a run of a path's parts.
fn files_naming(source: &str, names: &[&str]) -> Vec<String> {
    let names_any = |file: &File| {
        let mut paths = file.paths.iter().map(|path| format!("::{}::", path.join("::")));
        paths.any(|path| names.iter().any(|name| path.contains(&format!("::{name}::"))))
    };
    let files = Crate::read(source).0.into_iter();
    files.filter(|(_, file)| names_any(file)).map(|(module, _)| module.join("/")).collect()
}

#[test]
fn each_floor_uses_only_those_below_it() {
    for source in [PROGRAM, CORE] {
        let (floors, uses) = (floors(source), Crate::read(source).uses());
        let mut modules: Vec<&str> = uses.keys().map(|module| module[0].as_str()).collect();
        modules.dedup();
        assert_eq!(modules, Vec::from_iter(floors.keys().copied()));
        let pairs = uses.iter().flat_map(|(from, used)| used.iter().map(move |to| (from, to)));
        let upward: Vec<_> =
            pairs.filter(|(from, to)| from[0] != to[0] && floors[&*from[0]] >= floors[&*to[0]]).collect();
        assert!(upward.is_empty(), "{upward:?}");
    }
}

#[test]
fn the_files_of_node_keeper_and_addons_form_no_cycle() {
    let program = Crate::read(PROGRAM);
    let is_held = |module: &Module| ["node", "keeper", "addons"].contains(&module[0].as_str());
    let mut uses = program.uses();
    uses.retain(|module, _| is_held(module));
    assert_eq!(tangled(uses), Uses::new());
    // Methods in another file than their type would hide a cycle, since a call needs no import.
    for (module, file) in program.0.iter().filter(|(module, _)| is_held(module)) {
        assert!(file.extended.is_subset(&file.types), "{module:?} extends {:?}", file.extended);
    }
}

#[test]
fn the_core_has_no_input_output_clock_or_chance() {
    let effects = [
        "std::fs",
        "std::env",
        "std::process",
        "std::thread",
        "stdin",
        "stdout",
        "stderr",
        "println",
        "eprintln",
        "TcpStream",
        "UdpSocket",
        "ToSocketAddrs",
        "Instant::now",
        "Timestamp::now",
        "SystemTime",
        ".::elapsed",
        "random_id",
        "tokio",
    ];
    assert_eq!(files_naming(CORE, &effects), [""; 0]);
}

#[test]
fn bytes_become_text_in_one_place() {
    let conversions = ["from_utf8", "from_utf8_lossy", "from_utf16", "read_to_string", "encoding_rs"];
    for source in [PROGRAM, CORE, "seed-server/src"] {
        assert_eq!(files_naming(source, &conversions), [""; 0], "{source}");
    }
    assert_eq!(files_naming("seed-server/protocol/src", &conversions), ["text"]);
}

#[test]
fn only_net_builds_http_clients() {
    let builders = ["ClientBuilder::new", "Client::builder", "reqwest::Client::new", "reqwest::get"];
    assert_eq!(files_naming(PROGRAM, &builders), ["net"]);
}

#[test]
fn only_distro_and_init_ask_which_distribution_it_is() {
    let asking = files_naming(PROGRAM, &["DistributionName::K3s", "DistributionName::Kubeadm"]);
    assert_eq!(asking, ["cli/init", "distro", "distro/supplies"]);
}

#[test]
fn the_reader_sees_through_braces_and_passes_over_tests() {
    let file = File::parse(
        "use crate::{a::{self, B}, c}; impl<T: X> Own<T> { fn f() { super::d::e::<u8>() } } \
         impl X for Other {} mod tests { use crate::f; }",
    );
    let paths = file.paths.iter().filter(|path| path.len() > 1).map(|path| path.join("::"));
    for expected in ["crate::a::B", "crate::c", "super::d::e"] {
        assert!(paths.clone().any(|path| path == expected), "{expected}");
    }
    assert!(!paths.clone().any(|path| path == "crate::f"));
    assert_eq!(Vec::from_iter(file.extended), ["Own"]);
}
