//! Evaluates a variable for a host, when it is asked for and not before.

mod facts;
mod filters;
mod scope;

use super::inventory::{Inventory, Variable};
use super::values;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior};
use nodeseed_core::spec::Mistake;
use regex_lite::Regex;
use scope::Scope;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

/// For one template. It pays for time, and for memory at about 64 bytes each.
const FUEL: u64 = 100_000;
const DEEPEST: usize = 32;
const LARGEST_VALUE: usize = 1 << 20;
const MOST_OUTPUT: usize = 64 << 20;

/// Such as `a.b.c | default(1)`, where Ansible bears an undefined `a`.
static GUARDED_CHAIN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(\.\w+|\])\s*(\|\s*(default|d)\b|is\s+(not\s+)?(un)?defined)"));
/// A marker is unlike any text, so such a test would be false for no good reason.
static HOSTNAME_TEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"ansible_hostname\s*([!=]=\s*['"]|(not\s+)?in\b|\.(starts|ends)with)|['"]\s*([!=]=|(not\s+)?in)\s*ansible_hostname"#,
    )
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a fixed pattern")
}

#[derive(Debug)]
pub(crate) struct Evaluated {
    pub value: Value,
    /// The variables that went into it.
    pub reads: BTreeSet<String>,
    for_templates: minijinja::Value,
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    /// At the innermost variable that failed.
    pub mistake: Mistake,
    is_undefined: bool,
}

type Outcome = Result<Arc<Evaluated>, Failure>;

/// A variable that is being evaluated.
#[derive(Debug, Default)]
struct Frame {
    key: (String, String),
    reads: BTreeSet<String>,
    last_missing: Option<String>,
    last_failure: Option<Failure>,
    refusal: Option<String>,
}

#[derive(Debug, Default)]
struct Progress {
    done: BTreeMap<(String, String), Outcome>,
    frames: Vec<Frame>,
    output: usize,
}

#[derive(Debug)]
pub(crate) struct Evaluator {
    pub inventory: Inventory,
    /// The playbook's own, which any variable of the inventory overrides.
    defaults: BTreeMap<String, Variable>,
    groups: minijinja::Value,
    strict: Environment<'static>,
    chaining: Environment<'static>,
    progress: Mutex<Progress>,
}

impl Evaluator {
    pub(crate) fn new(inventory: Inventory, defaults: BTreeMap<String, Variable>) -> Arc<Self> {
        Arc::new(Self {
            groups: Serde(&inventory.groups).into(),
            inventory,
            defaults,
            strict: environment(UndefinedBehavior::Strict),
            chaining: environment(UndefinedBehavior::Chainable),
            progress: Mutex::default(),
        })
    }

    pub(crate) fn variable(&self, host: &str, name: &str) -> Option<&Variable> {
        self.inventory.hosts.get(host)?.variable(name).or_else(|| self.defaults.get(name))
    }

    /// `None` if the host has no such variable.
    pub(crate) fn evaluate(self: &Arc<Self>, host: &str, name: &str) -> Option<Outcome> {
        let variable = self.variable(host, name)?;
        let key = (host.to_owned(), name.to_owned());
        let fail = |cause: String, is_undefined| {
            let mistake = Mistake::new(&variable.file, variable.line, cause, way_out(name));
            Failure { mistake: Mistake { key: name.into(), ..mistake }, is_undefined }
        };
        {
            let mut progress = self.progress();
            if let Some(outcome) = progress.done.get(&key) {
                return Some(outcome.clone());
            } else if progress.frames.iter().any(|frame| frame.key == key) {
                return Some(Err(fail("is defined by way of itself".into(), false)));
            } else if progress.frames.len() >= DEEPEST {
                return Some(Err(fail(
                    format!("lies past the limit of {DEEPEST} variables in a chain"),
                    false,
                )));
            }
            progress.frames.push(Frame { key: key.clone(), ..Frame::default() });
        }
        let expanded = self.expand(host, &variable.value);
        let frame = self.progress().frames.pop().unwrap_or_default();
        let outcome = match expanded {
            Ok(value) => {
                Ok(Arc::new(Evaluated { for_templates: Serde(&value).into(), value, reads: frame.reads }))
            }
            Err(error) => {
                let is_undefined = error.kind() == ErrorKind::UndefinedError;
                let inner = frame.last_failure.filter(|inner| is_undefined || !inner.is_undefined);
                let cause = frame.refusal.unwrap_or_else(|| explain(&error, frame.last_missing));
                Err(inner.unwrap_or_else(|| fail(cause, is_undefined)))
            }
        };
        self.progress().done.insert(key, outcome.clone());
        Some(outcome)
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn in_frame(&self, change: impl FnOnce(&mut Frame)) {
        self.progress().frames.last_mut().map(change);
    }

    /// Unlike the library's words, these are known to quote no value.
    fn refuse(&self, cause: impl Into<String>) -> Error {
        self.in_frame(|frame| frame.refusal = Some(cause.into()));
        ErrorKind::InvalidOperation.into()
    }

    fn expand(self: &Arc<Self>, host: &str, value: &Value) -> Result<Value, Error> {
        match value {
            Value::String(text) if values::is_template(text) => self.template(host, text),
            Value::Array(items) => items.iter().map(|item| self.expand(host, item)).collect(),
            Value::Object(map) => {
                map.iter().map(|(key, item)| Ok((key.clone(), self.expand(host, item)?))).collect()
            }
            _ => Ok(value.clone()),
        }
    }

    fn template(self: &Arc<Self>, host: &str, text: &str) -> Result<Value, Error> {
        if HOSTNAME_TEST.is_match(text) && self.variable(host, "ansible_hostname").is_none() {
            return Err(self.refuse("tests ansible_hostname, which only the machine knows"));
        }
        let scope = Scope::of(self, host, true);
        let result = render(&self.strict, text, &scope).or_else(|error| {
            // `~` would then take what is undefined for empty text.
            let may_chain = error.kind() == ErrorKind::UndefinedError && !text.contains('~');
            if may_chain && GUARDED_CHAIN.is_match(text) {
                render(&self.chaining, text, &scope)
            } else {
                Err(error)
            }
        })?;
        let (value, size) = to_json(&result).map_err(|_| self.refuse("is no plain value of up to 1 MiB"))?;
        self.progress().output += size;
        if self.progress().output > MOST_OUTPUT {
            return Err(
                self.refuse(format!("templates make more than the limit of {} MiB", MOST_OUTPUT >> 20))
            );
        }
        Ok(value)
    }
}

pub(crate) fn way_out(name: &str) -> String {
    format!("correct it, or give its value with `-e {name}=VALUE`")
}

fn environment(undefined: UndefinedBehavior) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(undefined);
    environment.set_fuel(Some(FUEL));
    let syntax = SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build();
    environment.set_syntax(syntax.expect("the usual delimiters"));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_formatter(move |out, state, value| match value {
        _ if value.is_none() => Ok(()),
        _ if value.is_undefined() && undefined != UndefinedBehavior::Strict => {
            Err(ErrorKind::UndefinedError.into())
        }
        _ => minijinja::escape_formatter(out, state, value),
    });
    filters::add_to(&mut environment);
    environment
}

/// A template that is one expression keeps its type.
fn render(
    environment: &Environment,
    text: &str,
    scope: &minijinja::Value,
) -> Result<minijinja::Value, Error> {
    let inside = text.strip_prefix("{{").and_then(|text| text.trim_end_matches('\n').strip_suffix("}}"));
    let inside = inside.filter(|inside| !inside.starts_with('-') && !values::is_template(inside));
    if let Some(expression) = inside.and_then(|inside| environment.compile_expression(inside).ok()) {
        let value = expression.eval(scope.clone())?;
        if !value.is_undefined() {
            return Ok(value);
        }
    }
    Ok(match environment.render_str(text, scope.clone())? {
        text if text == "True" || text == "False" => (text == "True").into(),
        text => text.into(),
    })
}

/// With its size. A small template can stand for a huge value.
fn to_json(value: &minijinja::Value) -> Result<(Value, usize), Error> {
    let mut buffer = std::io::Cursor::new(vec![0; LARGEST_VALUE].into_boxed_slice());
    serde_json::to_writer(&mut buffer, value).map_err(|_| ErrorKind::BadSerialization)?;
    let written = &buffer.get_ref()[..buffer.position() as usize];
    Ok((serde_json::from_slice(written).map_err(|_| ErrorKind::BadSerialization)?, written.len()))
}

fn explain(error: &Error, last_missing: Option<String>) -> String {
    match (error.kind(), last_missing) {
        (ErrorKind::UndefinedError, Some(name)) => format!("uses something undefined, probably `{name}`"),
        (ErrorKind::OutOfFuel, _) => "its template passes the limit of work".into(),
        (ErrorKind::UnknownFilter | ErrorKind::UnknownTest | ErrorKind::UnknownFunction, _) => {
            format!("its template cannot be evaluated: {}", error.detail().unwrap_or("something is unknown"))
        }
        (kind, _) => format!("its template cannot be evaluated: {kind}"),
    }
}
