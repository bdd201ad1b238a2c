//! A route is made from its OpenAPI description and the right that it needs, so none can lack either.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::handler::Handler;
use axum::middleware::{self, Next};
use axum::routing::{MethodFilter, MethodRouter, on};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};

use super::tokens::Caller;
use super::{Admin, Error, Right};

pub const PREFIX: &str = "/api/v1";

/// Defines a module's `routes()`, from lines of `Right => handler`. Each handler has a `#[utoipa::path]`.
macro_rules! routes {
    ($($right:ident => $handler:ident),+ $(,)?) => {
        pub(in $crate::admin) fn routes() -> Vec<$crate::admin::route::Route> {
            vec![$({
                #[derive(utoipa::OpenApi)]
                #[openapi(paths($handler))]
                struct Description;
                let description = <Description as utoipa::OpenApi>::openapi();
                $crate::admin::route::Route::new(module_path!(), $crate::admin::Right::$right, description, $handler)
            }),+]
        }
    };
}
pub(super) use routes;

pub struct Route {
    path: String,
    service: MethodRouter<Arc<Admin>>,
    pub description: OpenApi,
}

impl Route {
    pub fn new<T: 'static>(
        module: &str,
        right: Right,
        mut description: OpenApi,
        handler: impl Handler<T, Arc<Admin>>,
    ) -> Route {
        let (path, mut item) = description.paths.paths.pop_first().expect("a handler has a path");
        let methods = [
            (MethodFilter::GET, &mut item.get),
            (MethodFilter::POST, &mut item.post),
            (MethodFilter::PUT, &mut item.put),
            (MethodFilter::DELETE, &mut item.delete),
        ];
        let used = methods.into_iter().find_map(|(method, operation)| Some((method, operation.as_mut()?)));
        let (method, operation) = used.expect("a handler has one of these methods");
        let topic = module.rsplit("::").next().unwrap_or(module);
        operation.tags = Some(vec![topic.into()]);
        operation.operation_id = operation.operation_id.take().map(|handler| format!("{topic}_{handler}"));
        operation.security = Some(vec![SecurityRequirement::new("token", [right.to_string()])]);
        let failure = Content::new(Some(Ref::from_schema_name("Error")));
        let failure =
            ResponseBuilder::new().description("What went wrong").content("application/json", failure);
        operation.responses.responses.insert("default".into(), failure.build().into());

        let path = format!("{PREFIX}{path}");
        description.paths.paths.insert(path.clone(), item);
        let demand = move |request: Request, next: Next| async move {
            let caller = request.extensions().get::<Caller>().ok_or_else(|| Error::forbidden("no token"))?;
            caller.demand(right)?;
            Ok::<_, Error>(next.run(request).await)
        };
        Route { path, service: on(method, handler).route_layer(middleware::from_fn(demand)), description }
    }
}

pub fn router(routes: Vec<Route>) -> Router<Arc<Admin>> {
    routes.into_iter().fold(Router::new(), |router, route| router.route(&route.path, route.service))
}

/// Adds the routes to what is said of the API as a whole.
pub fn describe(mut whole: OpenApi, routes: Vec<Route>) -> OpenApi {
    for Route { description, .. } in routes {
        for (name, schema) in description.components.iter().flat_map(|components| &components.schemas) {
            let known = whole.components.as_ref().and_then(|components| components.schemas.get(name));
            debug_assert!(known.is_none_or(|known| known == schema), "two types are named {name}");
        }
        whole.merge(description);
    }
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    whole.components.get_or_insert_default().add_security_scheme("token", bearer);
    whole
}
