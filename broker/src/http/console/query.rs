//! A page's parameters, links to pages, and long tables cut into parts.
//!
//! Names travel as parameters, since a path cannot hold every group's id. Links are relative, so the
//! console works below any path of a proxy's.

use std::collections::BTreeMap;

use hyper::Uri;
use maud::{Markup, html};

use super::figures::count;

const ROWS: usize = 50;

pub struct Query(BTreeMap<String, String>);

pub fn link<'a>(page: &str, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    format!("{page}?{}", query.extend_pairs(parameters).finish())
}

impl Query {
    pub fn of(uri: &Uri) -> Self {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        Self(pairs.into_owned().collect())
    }

    /// Empty if it is not given.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// This page with one parameter changed, from its first row.
    fn with(&self, name: &str, value: &str) -> String {
        let kept = (self.0.iter().map(|(name, value)| (&**name, &**value)))
            .filter(|(other, _)| ![name, "page"].contains(other));
        link("", kept.chain([(name, value)]))
    }

    /// Whether a name has the text that is searched for, in any case.
    pub fn finds(&self, name: &str) -> bool {
        (name.to_lowercase()).contains(&self.get("find").trim().to_lowercase())
    }

    /// The heading of a column by which the table can be ordered. The default order is "".
    pub fn heading(&self, title: &str, order: &str, is_number: bool) -> Markup {
        let is_chosen = self.get("by") == order;
        html! {
            th .number[is_number] .chosen[is_chosen] { a href=(self.with("by", order)) { (title) } }
        }
    }

    /// The rows of the part that is asked for, and links to the others.
    pub fn part<'a, T>(&self, rows: &'a [T]) -> (&'a [T], Markup) {
        let last = rows.len().div_ceil(ROWS).max(1);
        let page = self.get("page").parse().unwrap_or(1).clamp(1, last);
        let shown = (page - 1) * ROWS..rows.len().min(page * ROWS);
        let to = |page: usize| self.with("page", &page.to_string());
        let links = html! {
            @if last > 1 {
                nav .pages {
                    span { (count(shown.start + 1)) " to " (count(shown.end)) " of " (count(rows.len())) }
                    @if page > 1 { a href=(to(1)) { "First" } a href=(to(page - 1)) { "Previous" } }
                    @if page < last { a href=(to(page + 1)) { "Next" } a href=(to(last)) { "Last" } }
                }
            }
        };
        (&rows[shown], links)
    }
}
