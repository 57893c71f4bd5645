//! What surrounds every page, and the pieces that several use.

use hyper::StatusCode;
use maud::{DOCTYPE, Markup, html};

use super::Scene;
use super::query::link;
use crate::http::guard::Viewer;
use crate::moment;
use crate::text::plain;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Overview,
    Topics,
    Groups,
}

pub struct Page {
    pub section: Section,
    pub title: String,
    /// What stays while the rest is fetched again, such as a form that is being filled in.
    pub fixed: Markup,
    pub live: Option<Markup>,
}

/// What a viewer may not see looks like what does not exist.
#[derive(Clone, Copy)]
pub enum Missing {
    Page,
    Topic,
    Group,
    RightToRead,
}

pub fn whole(page: &Page, scene: &Scene<'_>) -> String {
    let source = html! {
        "From node " (scene.survey.own) " at " (moment::show(scene.survey.at_ms))
    };
    frame(page, scene.viewer, &source)
}

pub fn refusal(missing: Missing, viewer: &Viewer) -> (StatusCode, String) {
    let (status, section, why) = match missing {
        Missing::Page => (
            StatusCode::NOT_FOUND,
            Section::Overview,
            "There is no such page",
        ),
        Missing::Topic => (
            StatusCode::NOT_FOUND,
            Section::Topics,
            "There is no such topic",
        ),
        Missing::Group => (
            StatusCode::NOT_FOUND,
            Section::Groups,
            "There is no such group",
        ),
        Missing::RightToRead => (
            StatusCode::FORBIDDEN,
            Section::Topics,
            "You may not read this topic",
        ),
    };
    let page = Page {
        section,
        title: why.into(),
        fixed: html! {},
        live: None,
    };
    (status, frame(&page, viewer, &html! {}))
}

fn frame(page: &Page, viewer: &Viewer, source: &Markup) -> String {
    let sections = [
        (Section::Overview, "./", "Overview"),
        (Section::Topics, "topics", "Topics"),
        (Section::Groups, "groups", "Groups"),
    ];
    let whole = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (plain(&page.title)) " · Dhara" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="console.css";
                script type="module" src="console.js" {}
            }
            body {
                header {
                    a .brand href="./" { img src="icon.svg" alt=""; "Dhara" }
                    @for (section, href, name) in sections {
                        a href=(href) aria-current=[(section == page.section).then_some("page")] { (name) }
                    }
                    span .viewer {
                        @if let Some(user) = &viewer.user { (plain(user)) }
                        @else if viewer.is_limited() { a href="login" { "Log in" } }
                    }
                }
                p #stale .notice .bad role="alert" hidden {}
                main {
                    h1 { (plain(&page.title)) }
                    (page.fixed)
                    @if let Some(live) = &page.live {
                        div #live { (live) footer { (source) } }
                    }
                }
                @if viewer.is_limited() { footer { "You are shown only what you have the right to see." } }
            }
        }
    };
    whole.into_string()
}

pub fn search(hint: &str, scene: &Scene<'_>) -> Markup {
    html! {
        form role="search" {
            input type="search" name="find" value=(scene.query.get("find")) placeholder=(hint) aria-label=(hint);
            button { "Find" }
        }
    }
}

pub fn tiles(all: &[(&str, String)]) -> Markup {
    html! {
        dl .tiles { @for (name, value) in all { div .card { dt { (name) } dd { (value) } } } }
    }
}

/// `tone` is a class of the style sheet's.
pub fn badge(tone: &str, text: impl maud::Render) -> Markup {
    html! { " " span .badge .(tone) { (text) } }
}

pub fn topic_link(name: &str) -> Markup {
    html! { a .name href=(link("topic", [("name", name)])) { (plain(name)) } }
}

pub fn group_link(id: &str) -> Markup {
    html! {
        a .name href=(link("group", [("id", id)])) {
            @if id.is_empty() { i { "empty id" } } @else { (plain(id)) }
        }
    }
}

pub fn records_link(topic: &str, partition: i32, offset: Option<i64>) -> String {
    let (partition, offset) = (partition.to_string(), offset.map(|it| it.to_string()));
    let place = [("topic", topic), ("partition", &partition)].into_iter();
    link(
        "records",
        place.chain(offset.as_deref().map(|it| ("offset", it))),
    )
}
