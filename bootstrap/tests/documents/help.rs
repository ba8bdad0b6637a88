//! Every command's help and manual page, and the examples in them.

use crate::commands::{command, run};
use clap::Parser;
use nodeseed::cli::Cli;

/// The words of every command, the program's name first.
fn commands() -> Vec<Vec<String>> {
    fn below(command: &clap::Command, above: &[String]) -> Vec<Vec<String>> {
        let words = [above, &[command.get_name().into()]].concat();
        let below = command.get_subcommands().flat_map(|command| below(command, &words));
        [words.clone()].into_iter().chain(below).collect()
    }
    below(&Cli::with_examples(), &[])
}

/// The lines of the examples that the program prints.
fn examples(words: &[String]) -> Vec<String> {
    let arguments = [&words[1..], &["--help".into()]].concat().join(" ");
    let (help, _) = run(&mut command(&tempfile::tempdir().unwrap(), &arguments), 0);
    let lines = help.split_once("\nExamples:").map_or("", |(_, examples)| examples).lines().map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from).collect()
}

/// Checks that the program would take this line of a shell, and returns its arguments.
pub fn parsed(line: &str) -> Vec<String> {
    let words = shlex::split(line).unwrap().into_iter().skip_while(|word| word == "sudo");
    let words: Vec<_> = words.take_while(|word| ![">", "|"].contains(&word.as_str())).collect();
    if let Err(error) = Cli::try_parse_from(&words) {
        panic!("{line}\n{error}");
    }
    words
}

#[test]
fn every_command_has_examples_of_itself_that_parse() {
    assert!(commands().iter().any(|words| words == &["nodeseed", "node", "reset"]));
    for words in commands() {
        let examples = examples(&words);
        assert!(!examples.is_empty(), "{words:?} has no example in bootstrap/src/cli/examples.rs");
        for line in examples {
            // `access` takes the directory before its own commands.
            let typed = Vec::from_iter(parsed(&line).into_iter().filter(|word| word != "demo"));
            assert!(typed.starts_with(&words), "`{line}` is no example of {words:?}");
        }
    }
}

#[test]
fn every_command_has_a_manual_page_with_its_examples() {
    let dir = tempfile::tempdir().unwrap();
    run(&mut command(&dir, "man share/man1"), 0);
    let pages = dir.path().join("share/man1");
    assert_eq!(pages.read_dir().unwrap().count(), commands().len());
    for words in commands() {
        let page = std::fs::read_to_string(pages.join(words.join("-") + ".1")).unwrap().replace("\\-", "-");
        let (options, rest) = page.split_once(".SH EXAMPLES").unwrap();
        assert!(options.contains(&format!("\\fB{}\\fR", words.join(" "))), "{page}");
        assert!(examples(&words).iter().all(|line| rest.contains(line)), "{page}");
    }
    assert!(run(&mut command(&dir, "man share/man1/nodeseed.1"), 2).1.contains("cannot make the directory"));
}
