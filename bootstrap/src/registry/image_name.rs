//! The name of a container image, read as containerd reads it.

use anyhow::{Result, ensure};
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageName {
    pub registry: String,
    pub repository: String,
    /// There is this or a digest, or both.
    pub tag: Option<String>,
    /// The hex digits alone.
    pub digest: Option<String>,
}

impl ImageName {
    /// What its archive is called.
    pub fn file_name(&self) -> String {
        format!("{}.tar", self.to_string().replace(['/', ':', '@'], "_"))
    }

    /// containerd looks an image up by its tag or by its digest, never by both.
    pub(crate) fn stored_names(&self) -> impl Iterator<Item = String> {
        let tagged = self.tag.is_some().then(|| Self { digest: None, ..self.clone() });
        let pinned = self.digest.is_some().then(|| Self { tag: None, ..self.clone() });
        tagged.into_iter().chain(pinned).map(|name| name.to_string())
    }
}

/// The digits of `sha256:...`, which are then safe in a path or a URL.
pub(crate) fn digits_of(digest: &str) -> Result<&str> {
    let digits = digest.strip_prefix("sha256:").unwrap_or_default();
    let is_hex = digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    ensure!(digits.len() == 64 && is_hex, "{digest:?} is not sha256: and 64 hex digits");
    Ok(digits)
}

impl FromStr for ImageName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (name, tag) = match name.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (name, digest.is_none().then_some("latest")),
        };
        let (registry, repository) = match name.split_once('/') {
            Some((first, rest)) if first.contains(['.', ':']) || first == "localhost" => (first, rest),
            _ => ("docker.io", name),
        };
        let is_word = |word: &str, more: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || "_[".contains(c))
                && word.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        ensure!(
            is_word(registry, ".-:[]")
                && repository.split('/').all(|part| is_word(part, "._-") && part == part.to_lowercase())
                && tag.is_none_or(|tag| is_word(tag, "._-")),
            "{text:?} is not an image's name; write it like registry.example.net/team/app:v1"
        );
        let library = if registry == "docker.io" && !repository.contains('/') { "library/" } else { "" };
        Ok(Self {
            registry: registry.into(),
            repository: format!("{library}{repository}"),
            tag: tag.map(String::from),
            digest: digest.map(digits_of).transpose()?.map(String::from),
        })
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@sha256:{digest}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_are_completed_and_others_refused() {
        let full = |text: &str| text.parse::<ImageName>().map(|name| name.to_string()).ok();
        assert_eq!(full("nginx").unwrap(), "docker.io/library/nginx:latest");
        assert_eq!(full("calico/node:v3.31.0\r").unwrap(), "docker.io/calico/node:v3.31.0");
        assert_eq!(full("[fd00::1]:5000/app").unwrap(), "[fd00::1]:5000/app:latest");
        let pinned = format!("quay.io/a/b@sha256:{}", "0".repeat(64));
        assert_eq!(full(&pinned).unwrap(), pinned);
        for bad in ["", "a b", "quay.io/../x", "App", "https://quay.io/a", "a:", "a@sha256:12", "a:b?c"] {
            assert_eq!(full(bad), None, "{bad}");
        }
    }
}
