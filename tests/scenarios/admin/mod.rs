//! The HTTP server, its tokens and its audit log, and the commands that show how a switch is doing.

use serde_json::json;

use crate::harness::*;

on_both_backends!(a_token_opens_the_api_to_sockets_and_commands);

fn a_token_opens_the_api_to_sockets_and_commands(site: Site) {
    let hub = site.start(&[AA.plain("")]);
    assert_eq!(hub.http("GET /healthz", &[], "").body, "ok\n");
    assert_eq!(hub.http("GET /readyz", &[], "").body, "ok\n");
    hub.http("GET /api/v1/whoami", &[], "").expect_error(401, "needs a token");
    assert_eq!(hub.get("/whoami"), json!({ "name": "admin", "rights": ["watch", "read", "operate"] }));

    let wall = hub.token_for("wall", "watch");
    hub.call_as(&wall, "GET", "/tokens", "").expect_error(403, "`operate`");
    assert_eq!(hub.post("/tokens", json!({ "name": "ann" }))["rights"], json!(["watch"]));
    assert!(hub.matip_fails(&["token", "add", "Ann"]).contains("`ann` is taken"));
    assert_eq!(hub.matip_json(&["audit", "--limit", "2"])["entries"][1]["request"]["name"], "ann");
    assert!(hub.get("/openapi.json")["paths"]["/api/v1/tokens"]["post"].is_object());
}
