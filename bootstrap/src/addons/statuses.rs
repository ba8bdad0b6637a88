//! Tells where each add-on stands.

use super::addon::Addon;
use crate::log::say;
use nodeseed_core::model::addon_status::{AddonStatus, State};
use nodeseed_core::model::history;
use nodeseed_core::problem::Problem;
use nodeseed_core::secret::scrub;
use std::cell::RefCell;

/// Of any one text, so that every add-on's status fits in one report to the seed.
const LONGEST_TEXT: usize = 600;

/// Gets every add-on's status at each change, and none once they are no longer kept here.
pub(crate) type Show<'a> = &'a dyn Fn(Option<Vec<AddonStatus>>);

pub(crate) struct Statuses<'a> {
    statuses: RefCell<Vec<AddonStatus>>,
    show: Show<'a>,
}

impl<'a> Statuses<'a> {
    pub(crate) fn new(addons: &[Addon], show: Show<'a>) -> Self {
        let blank = |addon: &Addon| AddonStatus { name: addon.name.clone(), ..AddonStatus::default() };
        let report = Self { statuses: RefCell::default(), show };
        report.update(|statuses| statuses.extend(addons.iter().map(blank)));
        report
    }

    fn update(&self, change: impl FnOnce(&mut Vec<AddonStatus>)) {
        change(&mut self.statuses.borrow_mut());
        (self.show)(Some(self.statuses.borrow().clone()));
    }

    pub(crate) fn state(&self, name: &str, state: State) {
        self.set(AddonStatus { name: name.into(), state, ..AddonStatus::default() });
    }

    pub(crate) fn waiting(&self, name: &str, awaited: &str) {
        let waiting_for = Some(shortened(awaited));
        self.set(AddonStatus { name: name.into(), state: State::Waiting, waiting_for, problem: None });
    }

    pub(crate) fn setback(&self, name: &str, error: &anyhow::Error) {
        if let Some(Pending(awaited)) = error.downcast_ref() {
            return self.waiting(name, awaited);
        }
        let Problem { cause, fix } = Problem::of(error);
        let problem = Some(Problem { cause: shortened(&cause), fix });
        self.set(AddonStatus { name: name.into(), state: State::Failed, waiting_for: None, problem });
    }

    pub(crate) fn forget(&self, name: &str) {
        self.update(|addons| addons.retain(|addon| addon.name != name));
    }

    fn set(&self, new: AddonStatus) {
        self.update(|addons| {
            if !addons.contains(&new) {
                say(&new.to_string());
            }
            match addons.iter_mut().find(|addon| addon.name == new.name) {
                Some(addon) => *addon = new,
                None => addons.push(new),
            }
        });
    }
}

impl Drop for Statuses<'_> {
    fn drop(&mut self) {
        (self.show)(None);
    }
}

fn shortened(text: &str) -> String {
    history::shortened(&scrub(text), LONGEST_TEXT)
}

/// Ends an attempt that has not failed, but cannot go on yet.
#[derive(Debug, thiserror::Error)]
#[error("waiting for {0}")]
pub(crate) struct Pending(pub String);
