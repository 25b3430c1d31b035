//! Fetches files from an image's repositories. The image is untrusted, and so is every server.

mod address;
pub mod auth;
mod route;

use std::collections::HashMap;
use std::io::Read;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use reqwest::blocking::{Client, Response};
use reqwest::header::LOCATION;
use reqwest::{Certificate, Proxy, Url, redirect};

use self::auth::Logins;
use super::apt::facts::config::{Config, parse_flag};
use super::apt::facts::uri::Uri;
use crate::base::sync::{in_pool, lock};
use crate::base::{Evidence, http};
use crate::topics::repos::facts::Refusal;

/// How long a server may be silent.
const MAX_TIMEOUT: Duration = Duration::from_secs(10);
/// Past its timeout, a download must keep up this rate.
const MIN_BYTES_PER_SECOND: u64 = 50_000;
/// For all downloads together.
const MAX_SECONDS: u64 = 300;
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(400)];
const MAX_REDIRECTS: usize = 10;
/// How many repositories are asked at once.
const CONNECTIONS: usize = 8;
pub const MAX_MIRRORS: usize = 3;

type Failure = http::Failure<Refusal>;

/// Runs parallel work that waits on servers, which takes a thread but no processor.
pub fn at_once<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    in_pool(CONNECTIONS, work)
}

/// What the first working mirror gave. Failing that, an unreachable mirror outranks one that
/// refused, since it might have had the file.
pub fn first_answer<T>(
    attempts: impl Iterator<Item = Result<T, Refusal>>,
    mut worst: Option<Refusal>,
) -> Result<T, Refusal> {
    for attempt in attempts {
        match attempt {
            Ok(answer) => return Ok(answer),
            Err(_) if matches!(worst, Some(Refusal::Unreachable(_))) => {}
            Err(refusal) => worst = Some(refusal),
        }
    }
    Err(worst.unwrap_or_else(|| Refusal::Broken("its mirror list names no mirror".into())))
}

pub struct Http<'a> {
    config: &'a Config,
    logins: Evidence<Logins>,
    /// Trusted beside this machine's own.
    authorities: Vec<Certificate>,
    /// By origin.
    endpoints: Mutex<HashMap<String, Endpoint>>,
    deadline: Instant,
}

/// A client that can reach only the vetted addresses of one host, or of its proxy.
#[derive(Clone)]
struct Endpoint {
    client: Client,
    is_proxied: bool,
}

impl<'a> Http<'a> {
    /// `authorities` holds the image's CA certificates, in PEM.
    pub fn new(config: &'a Config, logins: Evidence<Logins>, authorities: &[u8]) -> Self {
        Self {
            config,
            logins,
            authorities: Certificate::from_pem_bundle(authorities).unwrap_or_default(),
            endpoints: Mutex::default(),
            deadline: Instant::now() + Duration::from_secs(MAX_SECONDS),
        }
    }

    /// The file at `relative` below `base`, which may be `limit` bytes long.
    pub fn get(&self, base: &Uri, relative: &str, limit: u64) -> Result<Vec<u8>, Refusal> {
        let Ok(url) = format!("{base}{relative}").parse() else {
            return Err(Refusal::Broken("its URI is not valid".into()));
        };
        let retries = self.config.number("Acquire::Retries").unwrap_or(i64::MAX);
        let retries = retries.clamp(0, RETRY_DELAYS.len() as i64) as usize;
        let result = http::retry(&RETRY_DELAYS[..retries], || self.attempt(base, &url, limit));
        result.map_err(|failure| match failure {
            Failure::Permanent(refusal) => refusal,
            Failure::Transient(cause) | Failure::Busy { cause, .. } => {
                Refusal::Unreachable(format!("{cause} (attempts: {})", retries + 1))
            }
        })
    }

    /// Follows redirects itself, so that each hop is vetted and gets only its own credentials.
    fn attempt(&self, base: &Uri, first: &Url, limit: u64) -> Result<Vec<u8>, Failure> {
        let mut url = first.clone();
        let mut previous = None;
        for _ in 0..=MAX_REDIRECTS {
            self.require_time_left()?;
            address::vet(&url, &[], previous.as_ref()).map_err(Refusal::Unreachable)?;
            let endpoint = self.endpoint(&url).map_err(Refusal::Unreachable)?;
            let login = match &base.credentials {
                Some(own) if url.origin() == first.origin() => Some(own),
                _ => self.logins.as_ref().ok().and_then(|all| all.find(&url)),
            };
            let mut request = endpoint.client.get(url.clone());
            if let Some(login) = login {
                request = request.basic_auth(&login.user, Some(&login.password));
            }
            // A redirect may carry a token in its path.
            let name = match previous {
                Some(_) => url.origin().ascii_serialization(),
                None => url.to_string(),
            };
            let response = match http::send(request, &name) {
                Ok(response) => response,
                Err(error) if error.is_timeout() => return Err(self.timed_out(&url)),
                Err(error) => return Err(Failure::Transient(http::root_cause(&error))),
            };
            if response.status().is_success() {
                return self.body(response, &url, limit);
            }
            let Some(next) = redirect_target(&response, &url) else {
                return Err(self.status_failure(&response, &endpoint));
            };
            previous = Some(std::mem::replace(&mut url, next));
        }
        Err(Refusal::Broken(format!("it redirects more than {MAX_REDIRECTS} times")).into())
    }

    fn status_failure(&self, response: &Response, endpoint: &Endpoint) -> Failure {
        let status = response.status();
        let answer = format!("the server answered {status}");
        if http::is_transient(status) {
            return Failure::Busy {
                cause: answer,
                retry_after: http::retry_after(response),
            };
        }
        Failure::Permanent(match (status.as_u16(), &self.logins) {
            (404 | 410, _) => Refusal::Missing,
            (401 | 403, Err(logins)) => Refusal::Unreachable(format!("{answer}, and {logins}")),
            (403 | 407, _) if endpoint.is_proxied => {
                Refusal::Unreachable(format!("the proxy or the server answered {status}"))
            }
            _ => Refusal::Broken(answer),
        })
    }

    fn body(&self, mut response: Response, url: &Url, limit: u64) -> Result<Vec<u8>, Failure> {
        let start = Instant::now();
        let timeout = self.timeout(url);
        let announced = response.content_length().unwrap_or(0);
        let mut body = Vec::new();
        let mut chunk = vec![0; 64 << 10];
        while announced.max(body.len() as u64) <= limit {
            self.require_time_left()?;
            let allowed = timeout + Duration::from_secs(body.len() as u64 / MIN_BYTES_PER_SECOND);
            if start.elapsed() > allowed {
                let rate = MIN_BYTES_PER_SECOND / 1000;
                let cause = format!("the server sends less than {rate} kB/s");
                return Err(Refusal::Unreachable(cause).into());
            }
            let waiting = Instant::now();
            match response.read(&mut chunk) {
                Ok(0) => return Ok(body),
                Ok(count) => body.extend_from_slice(&chunk[..count]),
                Err(_) if waiting.elapsed() >= timeout => return Err(self.timed_out(url)),
                Err(_) => {
                    let cause = format!("the reply was cut short after {} bytes", body.len());
                    return Err(Failure::Transient(cause));
                }
            }
        }
        Err(Refusal::Broken(format!("it is larger than {limit} bytes")).into())
    }

    fn require_time_left(&self) -> Result<(), Refusal> {
        if Instant::now() >= self.deadline {
            let cause = format!("the time limit of {MAX_SECONDS} s for all downloads has passed");
            return Err(Refusal::Unreachable(cause));
        }
        Ok(())
    }

    fn timed_out(&self, url: &Url) -> Failure {
        let seconds = self.timeout(url).as_secs();
        Failure::Transient(format!("timed out: the server was silent for {seconds} s"))
    }

    /// The image may shorten it, and cannot lengthen it.
    fn timeout(&self, url: &Url) -> Duration {
        match route::setting(self.config, url, "Timeout").map(str::parse) {
            Some(Ok(seconds @ 1..)) => Duration::from_secs(seconds).min(MAX_TIMEOUT),
            _ => MAX_TIMEOUT,
        }
    }

    fn endpoint(&self, url: &Url) -> Result<Endpoint, String> {
        let origin = url.origin().ascii_serialization();
        if let Some(endpoint) = lock(&self.endpoints).get(&origin) {
            return Ok(endpoint.clone());
        }
        let route = route::plan(url, self.config, self.timeout(url))?;
        let proxy = route.proxy.map(Proxy::all).transpose();
        let proxy = proxy.map_err(|_| "the proxy is not valid")?;
        let verify_peer = route::setting(self.config, url, "Verify-Peer").and_then(parse_flag);
        let client = http::client(self.timeout(url), |builder| {
            let builder = builder
                .redirect(redirect::Policy::none())
                .no_proxy()
                .resolve_to_addrs(&route.name, &route.addresses)
                .tls_certs_merge(self.authorities.clone())
                .tls_danger_accept_invalid_certs(!verify_peer.unwrap_or(true));
            match &proxy {
                Some(proxy) => builder.proxy(proxy.clone()),
                None => builder,
            }
        })?;
        let is_proxied = proxy.is_some();
        let endpoint = Endpoint { client, is_proxied };
        lock(&self.endpoints).insert(origin, endpoint.clone());
        Ok(endpoint)
    }
}

fn redirect_target(response: &Response, url: &Url) -> Option<Url> {
    if !response.status().is_redirection() {
        return None;
    }
    let location = response.headers().get(LOCATION)?.to_str().ok()?;
    url.join(location).ok()
}
