//! The web console's files, which are part of the binary. They hold no data, so they need no token.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::get;
use include_dir::{Dir, include_dir};

/// Only the console's own files may run or load. No trusted type is allowed, so no string can be parsed as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

static APP: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/console/app");

/// Serves the page at `/`, and the files that it loads under `/console`.
pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let folders = APP.dirs().chain([&APP]);
    folders.flat_map(Dir::files).fold(Router::new(), |router, file| {
        let path = format!("/console/{}", file.path().display());
        let (path, content_type) = match path.rsplit('.').next() {
            Some("html") => ("/", "text/html; charset=utf-8"),
            Some("js") => (&*path, "text/javascript; charset=utf-8"),
            Some("css") => (&*path, "text/css; charset=utf-8"),
            Some("svg") => (&*path, "image/svg+xml"),
            _ => return router,
        };
        let headers = [(CONTENT_TYPE, content_type), (CONTENT_SECURITY_POLICY, POLICY)];
        router.route(path, get((headers, file.contents())))
    })
}
