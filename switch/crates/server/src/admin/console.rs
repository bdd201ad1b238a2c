//! The web console's files, which are part of the binary. They hold no data, so they need no token.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::{MethodRouter, get};

/// Only the console's own files may run or load, and with no trusted type a string can never be parsed as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../console/app/", $name)))),*]
    };
}

const PAGE: &str = include_str!("../../console/app/index.html");

const FILES: [(&str, &[(&str, &str)]); 3] = [
    ("image/svg+xml", embed!["icon.svg",]),
    (
        "text/css; charset=utf-8",
        embed!["style/base.css", "style/figures.css", "style/frame.css", "style/messages.css",],
    ),
    (
        "text/javascript; charset=utf-8",
        embed![
            "alarms.js",
            "api.js",
            "chart.js",
            "dialog.js",
            "dom.js",
            "feed.js",
            "format.js",
            "health.js",
            "keys.js",
            "main.js",
            "messages/actions.js",
            "messages/detail.js",
            "messages/filter.js",
            "messages/list.js",
            "messages/reasons.js",
            "parts.js",
            "place.js",
            "resource.js",
            "sign-in.js",
            "text.js",
            "views/archive.js",
            "views/audit.js",
            "views/intercept.js",
            "views/link.js",
            "views/links.js",
            "views/nodes.js",
            "views/queues.js",
            "views/reload.js",
            "views/routes.js",
            "views/system.js",
            "views/traffic.js",
        ],
    ),
];

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new().route("/", serve("text/html; charset=utf-8", PAGE));
    for (content_type, files) in FILES {
        for (name, content) in files {
            router = router.route(&format!("/console/{name}"), serve(content_type, content));
        }
    }
    router
}

fn serve<S: Clone + Send + Sync + 'static>(
    content_type: &'static str,
    content: &'static str,
) -> MethodRouter<S> {
    get(([(CONTENT_TYPE, content_type), (CONTENT_SECURITY_POLICY, POLICY)], content))
}
