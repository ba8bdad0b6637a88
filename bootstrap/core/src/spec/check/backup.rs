//! `backup`.

use super::field::Field;
use super::{Scope, sources, syntax};
use crate::spec::schema::Kind;
use crate::spec::{Place, Span};

const SHORTEST: Span = Span::Seconds(10);
const MAKE_KEY: &str = "use what `openssl rand -hex 32` prints, and keep a copy";

pub(super) fn key_fault(key: &str) -> Option<super::Fault> {
    (key.trim().len() < 32).then_some(("shorter than 32 characters", MAKE_KEY))
}

pub(super) fn check(spec: &Field, scope: Scope) {
    let (backup, is_standalone) = (spec.at("backup"), scope.kind == Kind::Node);
    let mut places = Vec::new();
    for item in backup.at("to").items() {
        let Some(place) = item.get::<Place>() else { continue };
        if places.contains(&place) {
            item.refuse("this place is named twice", "keep one of the two");
        } else if place == Place::Seed && is_standalone {
            item.refuse("a standalone server has no seed", "write servers, a bucket or a directory");
        }
        places.push(place);
    }
    if backup.at("to").get::<Vec<Place>>().is_some_and(|all| all.is_empty()) {
        backup.at("to").refuse("names no place", "name one, or write `backup: off`");
    }
    if backup.at("every").get::<Span>().is_some_and(|every| every < SHORTEST) {
        backup.at("every").refuse("too short", "write 10s or more, or never");
    }
    if backup.at("keep").at("last").get() == Some(0) {
        backup.at("keep").at("last").refuse("no backup would stay", "write 1 or more");
    }
    let has_bucket = places.iter().any(|place| matches!(place, Place::S3 { .. }));
    if !has_bucket && places.len() == backup.at("to").items().len() {
        backup.at("s3").forbid("`to` names no bucket", "add s3://BUCKET/PREFIX to `to`");
    }
    s3(&backup.at("s3"), scope);

    let key = backup.at("key");
    sources::reference(&key, scope);
    key.judge(key_fault);
    if !is_standalone {
        key.forbid("this cluster's backups are encrypted with its servers' key", "remove it");
    } else if places.iter().any(|place| matches!(place, Place::S3 { .. } | Place::Directory(_))) {
        key.require("missing, so the copies would be useless once this server is lost", MAKE_KEY);
    }
    auto_restore(&backup.at("autoRestore"), is_standalone || spec.at("datastore").is_given());
}

fn s3(s3: &Field, scope: Scope) {
    s3.at("endpoint").expect(&syntax::WEB_URL);
    s3.at("region").expect(&syntax::NAME);
    s3.at("ca").expect(&syntax::PEM);
    for name in ["ca", "accessKey", "secretKey"] {
        sources::reference(&s3.at(name), scope);
    }
    sources::both_or_neither(s3, "accessKey", "secretKey");
}

fn auto_restore(auto: &Field, has_no_quorum: bool) {
    if has_no_quorum {
        auto.forbid("only a cluster with a seed and embedded etcd restores itself", "remove it");
    }
    if auto.at("after").get::<Span>().is_some_and(|after| after < SHORTEST || after == Span::Never) {
        auto.at("after").refuse("not a time to wait", "write 10s or more; well above a reboot is safest");
    }
    let servers = auto.at("servers");
    let is_empty =
        |list: &Field| list.get::<Vec<String>>().is_some_and(|it| it.first().is_none_or(String::is_empty));
    if is_empty(&servers) || is_empty(&servers.at("exec")) {
        servers.refuse("names no server", "list every server's address, or write {exec: [a, command]}");
    }
}
