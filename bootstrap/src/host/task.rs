//! The slow things that a machine is busy with, for those who watch it.

use super::Host;
use nodeseed_core::model::status::Task;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

pub(super) struct Observer {
    show: Rc<dyn Fn(Option<Task>)>,
    /// In the order of their beginning.
    tasks: RefCell<BTreeMap<u64, Task>>,
}

impl Default for Observer {
    fn default() -> Self {
        Self { show: Rc::new(drop), tasks: RefCell::default() }
    }
}

impl Observer {
    fn change(&self, change: impl FnOnce(&mut BTreeMap<u64, Task>)) {
        let oldest = || self.tasks.borrow().values().next().cloned();
        let before = oldest();
        change(&mut self.tasks.borrow_mut());
        if oldest() != before {
            (self.show)(oldest());
        }
    }
}

/// Its task lasts until it is dropped.
pub(crate) struct Busy<'a> {
    observer: &'a Observer,
    number: u64,
    what: String,
}

impl Host {
    pub(crate) fn with_tasks(&self, show: Rc<dyn Fn(Option<Task>)>) -> Self {
        Self { observer: Rc::new(Observer { show, ..Observer::default() }), ..self.clone() }
    }

    /// Of several tasks the oldest is shown, since the others are often its parts.
    pub(crate) fn begin(&self, what: String) -> Busy<'_> {
        let number = self.observer.tasks.borrow().keys().next_back().map_or(0, |last| last + 1);
        let busy = Busy { observer: &self.observer, number, what: nodeseed_core::secret::scrub(&what) };
        busy.show(None, None);
        busy
    }
}

impl Busy<'_> {
    /// In steps of 16 MiB, since each is written to the status.
    pub(crate) fn show_mib(&self, bytes: u64, total_bytes: Option<u64>) {
        self.show(Some(bytes >> 24 << 24), total_bytes);
    }

    pub(super) fn show(&self, bytes: Option<u64>, total_bytes: Option<u64>) {
        let task = Task { what: self.what.clone(), bytes, total_bytes };
        self.observer.change(|tasks| drop(tasks.insert(self.number, task)));
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.observer.change(|tasks| drop(tasks.remove(&self.number)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_outlasts_an_older_one_is_shown_in_its_place() {
        let shown = Rc::new(RefCell::new(Vec::new()));
        let noted = shown.clone();
        let host =
            Host::new().with_tasks(Rc::new(move |task| noted.borrow_mut().push(task.map(|it| it.what))));
        let (first, second) = (host.begin("first".into()), host.begin("second".into()));
        drop(host.begin("a part".into()));
        drop(first);
        drop(second);
        assert_eq!(*shown.borrow(), [Some("first".into()), Some("second".into()), None]);
    }
}
