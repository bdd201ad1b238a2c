//! The parts of a request as values. They stand in for axum's own, and refuse with an [`Error`].

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use matip_common::{limits, text};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::query::Parameters;
use super::{Error, Result};

/// A body, in either direction. An empty one reads as `{}`.
pub struct Json<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Json<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let body = tokio::time::timeout(limits::HTTP_REQUEST_DEADLINE, Bytes::from_request(request, state))
            .await
            .map_err(|_| Error::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"))?
            .map_err(|refusal| match refusal.status() {
                status @ StatusCode::PAYLOAD_TOO_LARGE => {
                    Error::new(status, format!("a body can be at most {} KiB", limits::HTTP_BODY_BYTES >> 10))
                }
                status => Error::new(status, refusal.body_text()),
            })?;
        let body = text::to_plain(body.into()).map_err(Error::invalid)?;
        let body = if body.trim_ascii().is_empty() { b"{}" } else { body.trim_ascii_end() };
        if !body.trim_ascii_start().starts_with(b"{") {
            return Err(Error::invalid("the body is not a JSON object"));
        }
        let value = axum::Json::from_bytes(body).map_err(|refusal| {
            let words = refusal.body_text();
            Error::invalid(format!("in the body: {}", words.split_once(": ").map_or(&*words, |cut| cut.1)))
        });
        value.map(|value| Json(value.0))
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

/// What stands for the `{names}` in a route's path.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Path(path.0)).map_err(|refusal| Error::new(refusal.status(), refusal.body_text()))
    }
}

/// The query's parameters as the fields of a struct. Any other parameter is refused.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let mut parameters = Parameters::parse(parts.uri.query());
        let query = Query(parameters.take()?);
        parameters.finish().map(|()| query)
    }
}

/// The same for two structs, such as a page and a filter.
pub struct Queries<T, U>(pub T, pub U);

impl<T: DeserializeOwned, U: DeserializeOwned, S: Sync> FromRequestParts<S> for Queries<T, U> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let mut parameters = Parameters::parse(parts.uri.query());
        let queries = Queries(parameters.take()?, parameters.take()?);
        parameters.finish().map(|()| queries)
    }
}
