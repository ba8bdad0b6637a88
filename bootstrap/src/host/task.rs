//! The one slow thing that a machine is busy with, for those who watch it.

use super::Host;
use nodeseed_core::model::status::Task;
use std::cell::Cell;
use std::rc::Rc;

pub(super) struct Observer {
    show: Rc<dyn Fn(Option<Task>)>,
    is_taken: Cell<bool>,
}

impl Default for Observer {
    fn default() -> Self {
        Self { show: Rc::new(drop), is_taken: Cell::new(false) }
    }
}

/// Shows its task until it is dropped.
pub(crate) struct Busy<'a> {
    observer: Option<&'a Observer>,
    what: String,
}

impl Host {
    pub(crate) fn with_tasks(&self, show: Rc<dyn Fn(Option<Task>)>) -> Self {
        Self { observer: Rc::new(Observer { show, ..Observer::default() }), ..self.clone() }
    }

    /// A task that begins while another is shown is taken for a part of that one.
    pub(crate) fn begin(&self, what: String) -> Busy<'_> {
        let observer = (!self.observer.is_taken.replace(true)).then_some(&*self.observer);
        let busy = Busy { observer, what: nodeseed_core::secret::scrub(&what) };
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
        if let Some(observer) = self.observer {
            (observer.show)(Some(Task { what: self.what.clone(), bytes, total_bytes }));
        }
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        if let Some(observer) = self.observer {
            observer.is_taken.set(false);
            (observer.show)(None);
        }
    }
}
