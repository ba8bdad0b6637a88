//! Deals with many objects side by side, as a fleet that boots together needs.

use anyhow::Result;
use futures_util::{StreamExt, stream};

const AT_ONCE: usize = 8;

/// One failure stops none of the others. The first is returned.
pub(super) async fn for_each<T>(
    items: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> Result<()>,
) -> Result<()> {
    let results: Vec<Result<()>> =
        stream::iter(items).map(|item| work(item)).buffer_unordered(AT_ONCE).collect().await;
    results.into_iter().collect()
}
