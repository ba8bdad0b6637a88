//! Reads a crate's files, and the paths that each names.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A module's path within its crate.
pub type Module = Vec<String>;
pub type Uses = BTreeMap<Module, BTreeSet<Module>>;

#[derive(Default)]
pub struct File {
    /// Every name and path, with the braces of a `use` multiplied out. That of a method starts with a dot.
    pub paths: BTreeSet<Vec<String>>,
    pub types: BTreeSet<String>,
    /// The types that it gives methods of their own.
    pub extended: BTreeSet<String>,
}

pub struct Crate(pub BTreeMap<Module, File>);

impl Crate {
    /// `source` is relative to the repository. Tests are left out.
    pub fn read(source: &str) -> Self {
        let mut files = BTreeMap::new();
        read_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(source), &[], &mut files);
        assert!(files.len() > 3, "{source}");
        Self(files)
    }

    /// For each file, the others that it names.
    pub fn uses(&self) -> Uses {
        let used_by = |from: &Module, file: &File| {
            file.paths.iter().filter_map(|path| self.file_at(from, path)).filter(|to| to != from).collect()
        };
        self.0.iter().map(|(from, file)| (from.clone(), used_by(from, file))).collect()
    }

    fn file_at(&self, from: &Module, path: &[String]) -> Option<Module> {
        let supers = path.iter().take_while(|name| *name == "super").count();
        let whole = match path[0].as_str() {
            _ if path.len() == 1 => return None,
            "crate" => path[1..].to_vec(),
            "self" => [from, &path[1..]].concat(),
            _ => [&from[..from.len() - supers], &path[supers..]].concat(),
        };
        (1..=whole.len()).rev().map(|length| whole[..length].to_vec()).find(|it| self.0.contains_key(it))
    }
}

fn read_folder(folder: &Path, parent: &[String], files: &mut BTreeMap<Module, File>) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = if name == "mod" { parent.to_vec() } else { [parent, &[name.to_owned()]].concat() };
        if name.ends_with("tests") || ["lib", "main"].contains(&name) {
            continue;
        } else if path.is_dir() {
            read_folder(&path, &module, files);
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            files.insert(module, File::parse(&std::fs::read_to_string(&path).unwrap()));
        }
    }
}

impl File {
    pub fn parse(text: &str) -> Self {
        let mut tokens: Vec<TokenTree> = text.parse::<TokenStream>().unwrap().into_iter().collect();
        if let Some(at) = tokens.windows(2).position(|pair| is(&pair[0], "mod") && is(&pair[1], "tests")) {
            tokens.drain(at..at + 3);
        }
        let mut file = Self::default();
        for (at, token) in tokens.iter().enumerate() {
            if is(token, "struct") || is(token, "enum") {
                file.types.insert(tokens[at + 1].to_string());
            } else if is(token, "impl") && (at == 0 || is_block(&tokens[at - 1]) || is(&tokens[at - 1], ";"))
            {
                file.extended.extend(extended_type(&tokens[at + 1..]));
            }
        }
        file.add_paths(&tokens, &[]);
        file
    }

    fn add_paths(&mut self, mut tokens: &[TokenTree], prefix: &[String]) {
        let mut path = prefix.to_vec();
        while let [token, rest @ ..] = tokens {
            tokens = rest;
            match token {
                TokenTree::Ident(name) => path.push(name.to_string()),
                TokenTree::Group(group) => self.add_paths(&Vec::from_iter(group.stream()), &path),
                TokenTree::Punct(mark) if mark.as_char() == '.' => {
                    path = vec![".".into()];
                    continue;
                }
                _ => {}
            }
            match rest {
                [one, two, rest @ ..] if is(one, ":") && is(two, ":") => tokens = rest,
                _ if path.is_empty() => {}
                _ => drop(self.paths.insert(std::mem::replace(&mut path, prefix.to_vec()))),
            }
        }
    }
}

/// The type in the head of an `impl` block, unless the block is of a trait.
fn extended_type(after_impl: &[TokenTree]) -> Option<String> {
    let mut depth = 0;
    let head = after_impl.iter().take_while(|token| !is_block(token) && !is(token, "where"));
    let outer: Vec<String> = head
        .filter(|token| {
            depth += i32::from(is(token, "<")) - i32::from(is(token, ">"));
            depth == 0 && matches!(token, TokenTree::Ident(_))
        })
        .map(TokenTree::to_string)
        .collect();
    outer.last().filter(|_| !outer.iter().any(|word| word == "for")).cloned()
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

fn is_block(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() != Delimiter::Parenthesis)
}
