use crate::seeded;
use nodeseed_core::spec::yaml;
use proptest::prelude::*;
use serde_json::{Value, json};

fn values() -> impl Strategy<Value = Value> {
    let text = || {
        prop_oneof![
            any::<String>(),
            "[a-z \t\n\r#:'\"\\\\|>&*!%@`,\\[\\]{}?=<~.\u{85}\u{a0}\u{7f}\u{2028}\u{feff}-]{0,8}",
            "[a#-]([a \t#:-]{0,3}\n){0,3}a?",
            "[0-9._:eExo+-]{1,6}|(?i:y|n|yes|no|on|off|true|null|\\.inf|nan)|<<[a-z]|a{1100}",
        ]
    };
    let scalar = prop_oneof![
        6 => text().prop_map(Value::from),
        1 => any::<Option<bool>>().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => any::<f64>().prop_map(Value::from),
    ];
    scalar.prop_recursive(4, 24, 4, move |inner| {
        // The reader, rightly for a kubeconfig, takes `<<` for a merge key.
        let key = text().prop_filter("a merge key", |key| key != "<<");
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_is_written_reads_back(value in values()) {
        prop_assert_eq!(yaml::read(yaml::write(&value).as_bytes()).unwrap(), value);
    }
}

#[test]
fn text_that_yaml_1_1_would_type_is_quoted() {
    for text in ["yes", "No", "ON", "y", "1_000", "12:30", "2024-01-01", "0644", "1.30", "~", "=", "<<", ""] {
        assert_eq!(yaml::write(&json!({text: text})), format!("\"{text}\": \"{text}\"\n"));
    }
}

#[test]
fn the_style_is_for_people() {
    let value = json!({"kind": "A", "files": [{"text": "one\n\n  two\n", "empty": {}}], "big": 1e21});
    let expected = "kind: A\nbig: 1000000000000000000000.0\nfiles:\n  - empty: {}\n    text: |\n      one\n\n        two\n";
    assert_eq!(yaml::write(&value), expected);
}
