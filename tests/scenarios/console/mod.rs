//! The web console in headless Chromium, on the real switch with real peers.

mod access;
mod browser;
mod choosing;
mod links;
mod messages;
mod pages;

use std::ops::Deref;

use serde_json::json;

use self::browser::{Browser, ENTER};
use crate::harness::Hub;

/// A browser on one switch. When it is dropped, no request may have left the switch's origin, and the browser may have
/// complained of nothing but what the test has excused.
struct Console {
    browser: Browser,
    url: String,
    excused: Vec<&'static str>,
}

impl Console {
    fn open(hub: &Hub<'_>) -> Option<Console> {
        let console = Console { browser: Browser::start()?, url: hub.url(), excused: Vec::new() };
        console.visit(&console.url);
        Some(console)
    }

    fn signed_in(hub: &Hub<'_>) -> Option<Console> {
        let console = Console::open(hub)?;
        console.sign_in(&hub.token());
        console.expect(".user", "admin");
        Some(console)
    }

    fn sign_in(&self, token: &str) {
        self.fill("[name=token]", &format!("{token}{ENTER}"));
    }

    /// Follows a deep link such as "archive?type=MVT", and waits until the page has taken it in.
    fn go(&self, place: &str) {
        let script = "return new Promise((resolve) => {
            const before = location.href;
            addEventListener('hashchange', () => resolve(), { once: true });
            location.hash = arguments[0];
            if (location.href === before) resolve();
        })";
        self.run(script, json!([format!("#/{place}")]));
    }

    /// Presses the open dialog's button, and waits to be told what was done.
    #[track_caller]
    fn confirm(&self, button: &str, notice: &str) {
        self.press("dialog", button);
        self.expect_all("dialog", &[]);
        self.expect(".notice", notice);
    }

    /// The switch will refuse a request, or be away, and the browser logs each such failure.
    fn excuse(&mut self, words: &'static str) {
        self.excused.push(words);
    }

    #[track_caller]
    fn expect_legible(&self) {
        assert_eq!(self.run(include_str!("contrast.js"), json!([])), json!([]));
    }
}

impl Deref for Console {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let mut complaints = self.complaints();
        complaints.retain(|complaint| !self.excused.iter().any(|words| complaint.contains(words)));
        assert!(complaints.is_empty(), "{complaints:#?}");
        let (own, foreign): (Vec<_>, Vec<_>) =
            self.requests().into_iter().partition(|url| url.starts_with(&format!("{}/", self.url)));
        assert!(!own.is_empty() && foreign.is_empty(), "{foreign:?}");
    }
}
