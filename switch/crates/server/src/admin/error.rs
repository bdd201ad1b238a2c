//! Whatever goes wrong with a request becomes a status and `{"error": "words"}`.

use std::fmt::{self, Display};

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Error {
    #[serde(skip)]
    status: StatusCode,
    /// The cause, in words for an operator.
    error: String,
}

impl Error {
    pub fn new(status: StatusCode, words: impl Display) -> Error {
        Error { status, error: format!("{words:#}") }
    }

    /// The request is wrong in itself.
    pub fn invalid(words: impl Display) -> Error {
        Error::new(StatusCode::BAD_REQUEST, words)
    }

    pub fn forbidden(words: impl Display) -> Error {
        Error::new(StatusCode::FORBIDDEN, words)
    }

    pub fn not_found(words: impl Display) -> Error {
        Error::new(StatusCode::NOT_FOUND, words)
    }

    /// The request does not suit the state that the switch is in.
    pub fn conflict(words: impl Display) -> Error {
        Error::new(StatusCode::CONFLICT, words)
    }

    /// The same request may succeed later.
    pub fn unavailable(words: impl Display) -> Error {
        Error::new(StatusCode::SERVICE_UNAVAILABLE, words)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.error)
    }
}

impl std::error::Error for Error {}

/// An error that was not given a status is the switch's own fault.
impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Error {
        error.downcast().unwrap_or_else(|error| Error::new(StatusCode::INTERNAL_SERVER_ERROR, error))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        anyhow::Error::new(error).into()
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = (self.status, axum::Json(&self)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
