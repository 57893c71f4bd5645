//! The console: pages that are made here, and that a small script fetches again every two seconds.
//!
//! While somebody looks, and for ten minutes after, every node is surveyed at that pace. So a console
//! that nobody has open costs nothing, and its plots begin when it is opened.

mod figures;
mod groups;
mod history;
mod layout;
mod overview;
mod plot;
mod query;
mod records;
mod survey;
mod topics;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use dhara_replication::metadata::Liveness;
use hyper::{StatusCode, Uri};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use self::history::History;
use self::layout::Missing;
use self::query::Query;
use self::survey::Survey;
use super::guard::Viewer;
use super::nodes::Nodes;
use crate::clock;
use crate::inspect::Question;

const INTERVAL: Duration = Duration::from_secs(2);
/// The first page waits for two surveys, since a rate takes two.
const FIRST_INTERVAL: Duration = Duration::from_millis(500);
const LINGER: Duration = Duration::from_millis(history::SPAN_MS as u64);
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Console {
    nodes: Rc<Nodes>,
    viewed: Cell<Instant>,
    opened: Notify,
    latest: watch::Sender<Option<Rc<Survey>>>,
    history: RefCell<History>,
}

/// What a page is made from.
struct Scene<'a> {
    console: &'a Console,
    survey: &'a Survey,
    viewer: &'a Viewer,
    query: Query,
}

impl Console {
    pub fn start(nodes: Rc<Nodes>) -> Rc<Self> {
        let console = Rc::new(Self {
            nodes,
            viewed: Instant::now().into(),
            opened: Notify::new(),
            latest: watch::Sender::new(None),
            history: Default::default(),
        });
        let own = Rc::clone(&console);
        tokio::task::spawn_local(async move {
            loop {
                own.opened.notified().await;
                own.keep_watch().await;
            }
        });
        console
    }

    async fn keep_watch(&self) {
        let mut last = None;
        while self.viewed.get().elapsed() < LINGER {
            let is_first = last.is_none();
            last = self.survey(last.as_deref()).await.map(Rc::new);
            if let Some(survey) = last.as_ref().filter(|_| !is_first) {
                self.history.borrow_mut().add(survey);
            }
            self.latest.send_replace(last.clone().filter(|_| !is_first));
            sleep(if is_first { FIRST_INTERVAL } else { INTERVAL }).await;
        }
        self.latest.send_replace(None);
        self.history.take();
    }

    async fn survey(&self, last: Option<&Survey>) -> Option<Survey> {
        let (own, image) = (self.nodes.own()?.id, self.nodes.image().await?);
        let others = image.brokers().filter(|it| it.liveness != Liveness::Fenced);
        let others = others.map(|it| it.profile.id).filter(|id| *id != own);
        let question = Question::Report { with_groups: true };
        let reports = self
            .nodes
            .ask_each(others.chain([own]).collect(), question)
            .await;
        Some(Survey::of(own, image, reports, last, clock::wall_ms()))
    }

    /// The type and the text of a file that pages use.
    pub fn asset(path: &str) -> Option<(&'static str, &'static str)> {
        Some(match path {
            "/console.css" => (
                "text/css; charset=utf-8",
                include_str!("assets/console.css"),
            ),
            "/console.js" => (
                "text/javascript; charset=utf-8",
                include_str!("assets/console.js"),
            ),
            "/icon.svg" => ("image/svg+xml", include_str!("assets/icon.svg")),
            _ => return None,
        })
    }

    /// None if this node's shards do not answer.
    pub async fn page(&self, uri: &Uri, viewer: &Viewer) -> Option<(StatusCode, String)> {
        let path = uri.path();
        // A stray request starts no surveys.
        if !["/", "/topics", "/topic", "/groups", "/group", "/records"].contains(&path) {
            return Some(layout::refusal(Missing::Page, viewer));
        }
        self.viewed.set(Instant::now());
        self.opened.notify_one();
        let mut latest = self.latest.subscribe();
        let survey = tokio::time::timeout(PATIENCE, latest.wait_for(Option::is_some));
        let survey = survey.await.ok()?.ok()?.clone()?;
        let scene = Scene {
            console: self,
            survey: &survey,
            viewer,
            query: Query::of(uri),
        };
        let page = match path {
            "/topics" => Ok(topics::list(&scene)),
            "/topic" => topics::detail(&scene),
            "/groups" => Ok(groups::list(&scene)),
            "/group" => groups::detail(&scene).await,
            "/records" => records::page(&scene).await,
            _ => Ok(overview::page(&scene)),
        };
        Some(match page {
            Ok(page) => (StatusCode::OK, layout::whole(&page, &scene)),
            Err(missing) => layout::refusal(missing, viewer),
        })
    }
}
