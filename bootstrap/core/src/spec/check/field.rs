//! A place in a document, whether or not anything is there.

use super::Fault;
use super::syntax::Syntax;
use crate::spec::mistake::{Collector, child_key};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::cell::RefCell;

pub(crate) struct Field<'a> {
    key: String,
    /// Null where the value was refused already.
    value: Option<&'a Value>,
    report: &'a RefCell<Collector>,
}

impl<'a> Field<'a> {
    pub(crate) fn root(value: &'a Value, report: &'a RefCell<Collector>) -> Self {
        Self { key: String::new(), value: Some(value), report }
    }

    /// Whatever is under a refused value counts as refused too, never as missing.
    pub(crate) fn at(&self, name: &str) -> Self {
        let value = self.value.and_then(|value| if value.is_null() { Some(value) } else { value.get(name) });
        Self { key: child_key(&self.key, name), value, report: self.report }
    }

    pub(crate) fn key(&self) -> &str {
        &self.key
    }

    pub(crate) fn items(&self) -> Vec<Self> {
        let items = self.value.and_then(Value::as_array).into_iter().flatten().enumerate();
        items
            .map(|(index, item)| Self { key: format!("{}[{index}]", self.key), value: Some(item), ..*self })
            .collect()
    }

    pub(crate) fn entries(&self) -> Vec<(&'a str, Self)> {
        let names = self.value.and_then(Value::as_object).into_iter().flat_map(|map| map.keys());
        names.map(|name| (name.as_str(), self.at(name))).collect()
    }

    /// Whether the user wrote something here, right or wrong.
    pub(crate) fn is_given(&self) -> bool {
        self.value.is_some()
    }

    /// Whether something well-formed is here, other than an empty map or list.
    pub(crate) fn has_value(&self) -> bool {
        match self.value {
            None | Some(Value::Null) => false,
            Some(Value::Array(items)) => !items.is_empty(),
            Some(Value::Object(map)) => !map.is_empty(),
            Some(_) => true,
        }
    }

    pub(crate) fn text(&self) -> Option<&'a str> {
        self.value?.as_str()
    }

    pub(crate) fn get<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(self.value?).ok()
    }

    pub(crate) fn refuse(&self, cause: &str, fix: &str) {
        self.report.borrow_mut().add(&self.key, cause, fix);
    }

    pub(crate) fn require(&self, cause: &str, fix: &str) {
        if !self.is_given() {
            self.refuse(cause, fix);
        }
    }

    pub(crate) fn forbid(&self, cause: &str, fix: &str) {
        if self.has_value() {
            self.refuse(cause, fix);
        }
    }

    /// Judges the text here, if there is any.
    pub(crate) fn judge(&self, fault: impl FnOnce(&str) -> Option<Fault>) {
        if let Some((cause, fix)) = self.text().and_then(fault) {
            self.refuse(cause, fix);
        }
    }

    pub(crate) fn expect(&self, syntax: &Syntax) {
        self.judge(|text| syntax.fault(text));
    }

    pub(crate) fn expect_items(&self, syntax: &Syntax) {
        self.items().iter().for_each(|item| item.expect(syntax));
    }

    pub(crate) fn expect_keys(&self, syntax: &Syntax) {
        for (name, entry) in self.entries() {
            if let Some((cause, fix)) = syntax.fault(name) {
                entry.refuse(cause, fix);
            }
        }
    }
}
