//! The forms of names, paths and addresses.

use super::Fault;
use crate::spec::{Endpoint, is_dns_label, is_dns_name};
use std::net::IpAddr;
use url::Url;

pub(crate) struct Syntax {
    accepts: fn(&str) -> bool,
    fault: Fault,
}

impl Syntax {
    pub(crate) fn fault(&self, text: &str) -> Option<Fault> {
        (!(self.accepts)(text)).then_some(self.fault)
    }
}

pub(crate) const NAME: Syntax = Syntax {
    accepts: |text| is_dns_label(text) && text == text.to_ascii_lowercase(),
    fault: ("not a DNS label", "use up to 63 lower-case letters, digits and inner hyphens"),
};

pub(crate) const POOL_NAME: Syntax = Syntax {
    accepts: |text| (NAME.accepts)(text) && text != "seed",
    fault: ("not a pool's name", "use up to 63 lower-case letters, digits and inner hyphens, but not `seed`"),
};

pub(crate) const NODE_NAME: Syntax = Syntax {
    accepts: |text| filled(text).is_some_and(|name| name.len() <= 63 && is_dns_name(&name)),
    fault: (
        "not a node's name",
        "use up to 63 letters, digits, inner hyphens and dots, and only {hostname}, {id}, {ip}, {mac}, \
         {instanceId}, {instanceType}, {zone} and {region}",
    ),
};

pub(crate) const PROVIDER_ID: Syntax = Syntax {
    accepts: |text| filled(text).is_some_and(|id| is_word(&id)),
    fault: (
        "not a provider ID",
        "use no spaces, and only the placeholders {hostname}, {id}, {ip}, {mac}, {instanceId}, \
         {instanceType}, {zone}, {region} and {providerId}",
    ),
};

pub(crate) const SEED_URL: Syntax = Syntax {
    accepts: |text| {
        web_url(text).is_some_and(|url| url.scheme() == "https" && !url.authority().contains('@'))
            && text.split('/').nth(2).is_some_and(|host| host.parse::<Endpoint>().is_ok())
    },
    fault: ("not an https URL without a user or a query", "write one like https://10.0.0.5:9443"),
};

pub(crate) const WEB_URL: Syntax = Syntax {
    accepts: |text| web_url(text).is_some(),
    fault: ("not an http or https URL without a query", "write one like https://mirror.example.net/path"),
};

/// Its last part names the file in a mirror.
pub(crate) const FILE_URL: Syntax = Syntax {
    accepts: |text| {
        let file = text.splitn(4, '/').nth(3).and_then(|path| path.rsplit('/').next());
        web_url(text).is_some_and(|url| !url.authority().contains('@'))
            && file.is_some_and(|file| is_made_of(file, "-_.+") && !file.starts_with('.'))
    },
    fault: ("not a file's URL without a user or a query", "write one like https://example.net/app-1.0.tgz"),
};

pub(crate) const DIGEST: Syntax = Syntax {
    accepts: |text| is_256_bits(text) || (HASH.accepts)(text),
    fault: ("not a SHA-256", "write 64 hex digits"),
};

pub(crate) const INTERFACE: Syntax = Syntax {
    accepts: |text| text.len() <= 15 && is_made_of(text, "-_."),
    fault: ("not an interface's name", "write one like eth1"),
};

pub(crate) const API_VERSION: Syntax = Syntax {
    accepts: crate::spec::manifest::is_api_version,
    fault: ("not an API version", "write one like v1 or apps/v1"),
};

pub(crate) const OBJECT_NAME: Syntax = Syntax {
    accepts: crate::spec::manifest::is_name,
    fault: ("not an object's name", "write it as `kubectl get` shows it, without its kind"),
};

pub(crate) const HASH: Syntax = Syntax {
    accepts: |text| text.to_ascii_lowercase().strip_prefix("sha256:").is_some_and(is_256_bits),
    fault: ("not a hash", "write sha256: and 64 hex digits"),
};

pub(crate) const CERTIFICATE_KEY: Syntax = Syntax {
    accepts: |text| is_256_bits(text.trim_end()),
    fault: ("not 64 hex digits", "use what `kubeadm init phase upload-certs --upload-certs` prints"),
};

pub(crate) const PEM: Syntax = Syntax {
    accepts: |text| text.contains("-----BEGIN "),
    fault: ("not PEM text", "give the text itself, or read it with {file: PATH}"),
};

pub(crate) const SAN: Syntax = Syntax {
    accepts: |text| text.parse::<IpAddr>().is_ok() || is_host_name(text.strip_prefix("*.").unwrap_or(text)),
    fault: ("not an address or a DNS name", "write one to an item, with no scheme, port or brackets"),
};

pub(crate) const REGISTRY: Syntax = Syntax {
    accepts: |text| text == "*" || (is_word(text) && !text.contains('/') && text.parse::<Endpoint>().is_ok()),
    fault: ("not a registry's host", "write one like docker.io or registry.example.net:5000, or \"*\""),
};

pub(crate) const IMAGE_REPOSITORY: Syntax = Syntax {
    accepts: |text| is_word(text) && !text.contains("://"),
    fault: ("not an image repository", "write one like registry.example.net/kubernetes, with no scheme"),
};

pub(crate) const LABEL_KEY: Syntax = Syntax {
    accepts: |text| {
        let (prefix, name) = text.split_once('/').unwrap_or(("none", text));
        is_dns_name(prefix) && prefix == prefix.to_ascii_lowercase() && is_label_text(name)
    },
    fault: (
        "not a key that Kubernetes accepts",
        "after an optional lower-case `domain/`, use up to 63 letters, digits and inner - _ .",
    ),
};

pub(crate) const LABEL_VALUE: Syntax = Syntax {
    accepts: |text| text.is_empty() || is_label_text(text),
    fault: ("not a value that Kubernetes accepts", "use up to 63 letters, digits and inner - _ ."),
};

pub(crate) const PATH: Syntax = Syntax {
    accepts: |text| {
        text.starts_with('/') && !text.contains(char::is_control) && text.split('/').all(|part| part != "..")
    },
    fault: ("not an absolute path", "start it with /, and use no `..`"),
};

pub(crate) const FILE_PATH: Syntax = Syntax {
    accepts: |text| (PATH.accepts)(text) && !text.ends_with('/') && !text.ends_with("/."),
    fault: (
        "not the absolute path of a file",
        "start it with /, end it with the file's name, and use no `..`",
    ),
};

pub(crate) const SOCKET: Syntax = Syntax {
    accepts: |text| is_word(text) && (FILE_PATH.accepts)(text.strip_prefix("unix://").unwrap_or(text)),
    fault: ("not a socket's path", "write one like unix:///run/containerd/containerd.sock"),
};

pub(crate) const VARIABLE: Syntax = Syntax {
    accepts: |text| is_made_of(text, "_") && !text.starts_with(|c: char| c.is_ascii_digit()),
    fault: ("not a variable's name", "use letters, digits and _, with no $ and no digit first"),
};

pub(crate) const ONE_LINE: Syntax = Syntax {
    accepts: |text| !text.trim_end_matches('\n').contains(|c: char| c.is_control() && c != '\t'),
    fault: ("holds a line break or a control character", "write it on one line"),
};

pub(crate) const USER: Syntax = Syntax {
    accepts: |text| text.len() <= 32 && is_made_of(text, "_-.@") && !text.starts_with(['-', '.']),
    fault: ("not a user's name", "name one user, in up to 32 letters, digits and _ - . @"),
};

pub(crate) const PROGRAM: Syntax = Syntax {
    accepts: |text| is_made_of(text, "_-./") && !text.starts_with('-'),
    fault: ("not a command's name", "write one word of letters, digits and _ - . /"),
};

pub(crate) const CONTEXT: Syntax = Syntax {
    accepts: |text| is_made_of(text, "_-.@:/") && !text.starts_with('-'),
    fault: ("not a context's name", "use letters, digits and _ - . @ : /"),
};

pub(crate) const MODULE: Syntax = Syntax {
    accepts: |text| is_made_of(text, "_-") && !text.starts_with(['-', '_']),
    fault: ("not a kernel module's name", "write one like br_netfilter, with no options"),
};

pub(crate) const SYSCTL: Syntax = Syntax {
    accepts: |text| {
        text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.contains(['.', '/'])
            && text.split(['.', '/']).all(|part| is_made_of(part, "_-"))
    },
    fault: ("not a sysctl's name", "write one like net.ipv4.ip_forward"),
};

fn is_made_of(text: &str, marks: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic())
}

pub(crate) fn is_256_bits(text: &str) -> bool {
    text.len() == 64 && text.chars().all(|c| c.is_ascii_hexdigit())
}

fn is_label_text(text: &str) -> bool {
    text.len() <= 63 && is_made_of(text, "-_.") && text.trim_matches(['-', '_', '.']) == text
}

/// `10.0.0.256` has the form of a DNS name, but is a mistyped address.
fn is_host_name(text: &str) -> bool {
    is_dns_name(text) && !text.chars().all(|c| c.is_ascii_digit() || c == '.')
}

fn web_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok().filter(|_| is_word(text) && text.contains("://"))?;
    (matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none()).then_some(url)
}

/// The template with a letter for each placeholder; None if it has one that we do not know.
fn filled(template: &str) -> Option<String> {
    let placeholders = ["{hostname}", "{id}", "{ip}", "{mac}"];
    let text = placeholders
        .iter()
        .chain(&crate::spec::names::INSTANCE_PLACEHOLDERS)
        .fold(template.to_owned(), |text, placeholder| text.replace(placeholder, "x"));
    (!text.contains(['{', '}'])).then_some(text)
}
