//! Paginated lists.

use kube::{api::ListParams, core::ObjectList};

const PAGE: u32 = 500;

/// Lists every page, and filters and maps its items with `keep`. Holds one page at a time.
pub async fn collect<K: Clone, T, E, F: Future<Output = Result<ObjectList<K>, E>>>(
    selection: ListParams,
    list: impl Fn(ListParams) -> F,
    mut keep: impl FnMut(K) -> Option<T>,
) -> Result<Vec<T>, E> {
    let (mut page, mut kept) = (selection.limit(PAGE), Vec::new());
    loop {
        let listed = list(page.clone()).await?;
        kept.extend(listed.items.into_iter().filter_map(&mut keep));
        match listed.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => page = page.continue_token(&token),
            None => return Ok(kept),
        }
    }
}
