//! Which datastore a server uses.

use anyhow::{Result, bail, ensure};

use crate::config::Config;

#[derive(Clone, Debug, PartialEq)]
pub enum Datastore {
    /// Embedded etcd that has data already.
    Resume,
    /// Embedded etcd, joined through the server at this URL.
    Join(String),
    /// Embedded etcd, as a new cluster.
    Found,
    External(Vec<String>),
    Sqlite,
}

impl Datastore {
    pub fn choose(config: &Config, has_etcd_data: bool, has_token: bool) -> Result<Self> {
        let init = config.is_on("cluster-init") || config.is_on("cluster-reset");
        Ok(match (config.text("datastore-endpoint"), config.text("server")) {
            _ if has_etcd_data => Self::Resume,
            (Some(endpoint), _) => {
                ensure!(
                    endpoint.starts_with("http://") || endpoint.starts_with("https://"),
                    "the k3s double cannot use this datastore: it has no kine, and supports only external etcd"
                );
                Self::External(endpoint.split(',').map(str::to_owned).collect())
            }
            (None, Some(server)) if has_token => Self::Join(server.to_owned()),
            (None, Some(_)) if init => bail!("K3S_TOKEN is required to join a cluster"),
            (None, None) if init => Self::Found,
            _ => Self::Sqlite,
        })
    }

    pub fn is_embedded_etcd(&self) -> bool {
        matches!(self, Self::Resume | Self::Join(_) | Self::Found)
    }
}

#[cfg(test)]
mod tests {
    use super::Datastore::*;
    use super::*;

    #[test]
    fn the_first_matching_rule_decides() {
        let everything = "--cluster-init --server https://a --datastore-endpoint http://b,http://c";
        let cases = [
            (everything, true, true, Resume),
            (everything, false, true, External(vec!["http://b".into(), "http://c".into()])),
            ("--cluster-init --server https://a", false, true, Join("https://a".into())),
            ("--cluster-init", false, true, Found),
            ("--server https://a", false, false, Sqlite),
            ("", false, true, Sqlite),
        ];
        for (line, data, token, expected) in cases {
            assert_eq!(Datastore::choose(&Config::of(line), data, token).unwrap(), expected, "{line}");
        }
    }

    #[test]
    fn refusals_name_their_cause() {
        let refusal = |line| Datastore::choose(&Config::of(line), false, false).unwrap_err().to_string();
        assert!(refusal("--cluster-init --server https://a").contains("is required to join a cluster"));
        assert!(refusal("--datastore-endpoint postgres://u:p@db/k3s").contains("double cannot"));
    }
}
