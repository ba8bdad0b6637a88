//! The manual's own words, and its links.

use regex_lite::Regex;
use std::fs;
use std::path::{Path, PathBuf};

const WORDS: [&str; 8] = ["seed", "founder", "spec", "pool", "ticket", "keeper", "journal", "era"];

fn pages(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { pages(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|ending| ending == "md")).collect()
}

/// Each page, without its blocks of code.
fn manual() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let prose = |path: &Path| fs::read_to_string(path).unwrap().split("```").step_by(2).collect();
    let paths = pages(&root.join("docs")).into_iter().chain([root.join("README.md")]);
    paths.map(|path| (path.clone(), prose(&path))).collect()
}

#[test]
fn a_page_links_each_of_our_words_to_the_concepts_where_it_first_uses_it() {
    let no_prose = Regex::new(r"(?m)^#.*|`[^`]*`").unwrap();
    let mut unlinked = Vec::new();
    for (path, text) in manual().into_iter().filter(|(path, _)| !path.ends_with("concepts.md")) {
        let text = no_prose.replace_all(&text, "");
        for word in WORDS {
            // An address is matched too, so that no word within it counts.
            let uses = Regex::new(&format!(r"(?i)\]\([^)]*\)|(?:^|[^\w-])({word}s?\b)")).unwrap();
            let Some(first) = uses.captures_iter(&text).find_map(|found| found.get(1)) else { continue };
            let link = Regex::new(&format!(r"^[^\[\]]*\]\([./\w]*concepts\.md#{word}\)")).unwrap();
            if !link.is_match(&text[first.end()..]) {
                unlinked.push(format!("{}: {word}", path.display()));
            }
        }
    }
    assert_eq!(unlinked, [""; 0]);
}

#[test]
fn every_link_within_the_manual_leads_somewhere() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for (path, text) in manual() {
        for found in link.captures_iter(&text) {
            let target = if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            let has = |wanted: &str| {
                let page = fs::read_to_string(&target).unwrap();
                page.lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            if !target.exists() || found.get(2).is_some_and(|wanted| !has(wanted.as_str())) {
                broken.push(format!("{}: {}", path.display(), &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
