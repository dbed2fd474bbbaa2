//! The paths that `serve` answers.

use futures::{FutureExt, future::BoxFuture};
use http::{
    HeaderValue, Method, Request, Response, StatusCode,
    header::{ALLOW, CONTENT_TYPE, HOST, LOCATION},
    uri::Authority,
};
use http_body_util::Either;
use mcp_core::{EndpointConfig, Error, protocol::JsonObject};
use mcp_transport_http::{
    Body, HttpConfig, Route, StreamableHttp,
    guard::{Guard, Rejection},
};
use mcp_transport_sse::LegacySse;
use serde::Serialize;

use super::{
    LogWriter, Mounts,
    fallback::{Fallback, FallbackBody},
    mounts::Mount,
    page,
    received::Received,
    store::StoreCheck,
};
use crate::{Metrics, Samples};

pub(super) type HealthFields = Box<dyn Fn() -> Result<JsonObject, Error> + Send + Sync>;

pub(super) type HealthCheck = Box<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>;

pub(super) type MoreMetrics = Box<dyn Fn() -> String + Send + Sync>;

pub(super) struct Routes {
    pub(super) mcp: StreamableHttp,
    pub(super) sse: LegacySse,
    /// What `/health` calls the transport.
    pub(super) transport: &'static str,
    pub(super) health: HealthFields,
    pub(super) health_check: Option<HealthCheck>,
    pub(super) store_check: Option<StoreCheck>,
    pub(super) metrics: Option<Metrics>,
    pub(super) more_metrics: Option<MoreMetrics>,
    /// With the settings that each begins from.
    pub(super) mounts: Option<(Mounts, (EndpointConfig, HttpConfig))>,
    pub(super) page: Option<page::Files>,
    pub(super) fallback: Option<Fallback>,
}

impl Routes {
    pub(super) async fn handle(
        &self,
        request: Request<Received>,
    ) -> Response<Either<Body, FallbackBody>> {
        let (guard, path) = (self.mcp.guard(), request.uri().path().trim_end_matches('/'));
        let ours = match (guard.route(path), path, &self.fallback) {
            (Some(Route::Mcp), ..) if !guard.shared_path() => Ok(self.mcp.handle(request).await),
            // Boxed, so that it adds nothing to the size of every other request's future.
            (Some(_), ..) => Ok(Box::pin(self.sse.handle(request)).await),
            _ if let Some(metadata) = guard.metadata(&request) => Ok(metadata),
            // Probes come with any `Host` and no key.
            (_, "/health", _) => match reading(&request) {
                Ok(()) => Box::pin(self.health()).await.map_err(Rejection::from),
                Err(rejection) => Err(rejection),
            },
            // Prometheus scrapes by address. DNS rebinding needs a name.
            (_, "/metrics", _) if is_by_address(&request) => self.metrics(&request),
            (_, "/metrics", _) => guard.check_host(&request).and_then(|()| self.metrics(&request)),
            _ if let Some((mounts, settings)) = &self.mounts
                && let Some(mount) = mounts.find(path) =>
            {
                Box::pin(self.mounted(&mount, settings, request)).await
            }
            _ if let Some(file) = self.page_file(&request, "", guard) => file,
            (.., fallback) => match (guard.check_host(&request), fallback) {
                (Ok(()), Some(fallback)) => {
                    let response = fallback(request).await;
                    // A router's bare refusal tells nothing to a client with the wrong address.
                    let is_bare = http_body::Body::is_end_stream(response.body());
                    match response.status() {
                        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED if is_bare => {
                            let (parts, _) = response.into_parts();
                            let mut ours = not_found(guard).into_response();
                            *ours.status_mut() = parts.status;
                            ours.headers_mut()
                                .extend(parts.headers.get(ALLOW).map(|it| (ALLOW, it.clone())));
                            Ok(ours)
                        }
                        _ => return response.map(Either::Right),
                    }
                }
                (checked, _) => checked.and_then(|()| Err(not_found(guard))),
            },
        };
        ours.unwrap_or_else(Rejection::into_response).map(Either::Left)
    }

    async fn mounted(
        &self,
        mount: &Mount,
        settings: &(EndpointConfig, HttpConfig),
        request: Request<Received>,
    ) -> Result<Response<Body>, Rejection> {
        let (mcp, sse) = mount.served(settings).await.map_err(|error| {
            tracing::error!("{} cannot be served: {error}", mount.path);
            Rejection::unavailable("This server cannot start; the operator's log has the cause")
        })?;
        let guard = mcp.guard();
        match guard.route(request.uri().path()) {
            Some(Route::Mcp) if !guard.shared_path() => Ok(mcp.handle(request).await),
            Some(_) => Ok(Box::pin(sse.handle(request)).await),
            None => self
                .page_file(&request, &mount.path, guard)
                .unwrap_or_else(|| guard.check_host(&request).and(Err(not_found(guard)))),
        }
    }

    fn page_file(
        &self,
        request: &Request<Received>,
        folder: &str,
        guard: &Guard,
    ) -> Option<Result<Response<Body>, Rejection>> {
        let files = self.page?;
        let response = match request.uri().path().strip_prefix(folder)? {
            // The page's links are relative.
            "" => {
                let to =
                    HeaderValue::try_from(format!("./{}/", folder.rsplit('/').next()?)).ok()?;
                let mut response = Body::status(StatusCode::TEMPORARY_REDIRECT);
                response.headers_mut().insert(LOCATION, to);
                response
            }
            path => files(path)?,
        };
        let is_read =
            reading(request).map_err(|_| Rejection::method("GET, HEAD", elsewhere(guard)));
        Some(guard.check_host(request).and(is_read).map(|()| response))
    }

    async fn health(&self) -> Result<Response<Body>, Error> {
        #[derive(Serialize)]
        struct Health {
            status: &'static str,
            transport: &'static str,
            #[serde(skip_serializing_if = "Option::is_none")]
            store: Option<&'static str>,
            #[serde(flatten)]
            own: JsonObject,
        }
        let mut own = (self.health)()?;
        own.retain(|name, _| name != "status" && name != "transport");
        // Modern calls need no store, so its loss is no reason to take every replica out of service.
        let store = self.store_check.as_ref().filter(|_| !own.contains_key("store")).map(|check| {
            if matches!(check().now_or_never(), Some(Ok(()))) { "ok" } else { "unavailable" }
        });
        let (code, status) = match &self.health_check {
            Some(check) if !check().await => (StatusCode::SERVICE_UNAVAILABLE, "failing"),
            _ => (StatusCode::OK, "ok"),
        };
        let json = serde_json::to_vec(&Health { status, transport: self.transport, store, own })?;
        Ok(Body::json(code, json.into()))
    }

    fn metrics(&self, request: &Request<Received>) -> Result<Response<Body>, Rejection> {
        let off = || {
            Rejection::new(
                StatusCode::NOT_FOUND,
                "Metrics are off; turn them on with --metrics (MCP_METRICS)",
            )
        };
        reading(request)?;
        let metrics = self.metrics.as_ref().ok_or_else(off)?;
        let mut own = Samples::new();
        let help = "Log lines that stderr did not take";
        own.counter("mcp_log_lines_dropped_total", help, &[], LogWriter::dropped() as f64);
        let text = format!(
            "{metrics}{own}{}",
            self.more_metrics.as_ref().map(|text| text()).unwrap_or_default()
        );
        let mut response = Response::new(bytes::Bytes::from(text).into());
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static(Metrics::CONTENT_TYPE));
        Ok(response)
    }
}

fn elsewhere(guard: &Guard) -> String {
    let [mcp, sse] = [Route::Mcp, Route::Sse].map(|route| guard.path(route));
    format!("MCP is not here; Streamable HTTP is at {mcp} and legacy SSE at {sse}")
}

fn not_found(guard: &Guard) -> Rejection {
    Rejection::new(StatusCode::NOT_FOUND, elsewhere(guard))
}

fn is_by_address(request: &Request<Received>) -> bool {
    let host =
        request.headers().get(HOST).and_then(|it| it.to_str().ok()?.parse::<Authority>().ok());
    host.is_some_and(|it| it.host().trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok())
}

fn reading(request: &Request<Received>) -> Result<(), Rejection> {
    match *request.method() {
        Method::GET | Method::HEAD => Ok(()),
        _ => Err(Rejection::method("GET, HEAD", "Use GET here")),
    }
}
