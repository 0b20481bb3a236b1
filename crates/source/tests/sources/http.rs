//! A small HTTP(S) server on loopback, which can stand in front of `git http-backend`.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    path::Path,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    RootCertStore, ServerConfig, ServerConnection, StreamOwned, server::WebPkiClientVerifier,
};

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub target: String,
    /// By lower-case name.
    headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn fetches_objects(&self) -> bool {
        String::from_utf8_lossy(&self.body).contains("want ")
    }
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(
        tls: Option<ServerConfig>,
        answer: impl Fn(&Request) -> Vec<u8> + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://localhost:{}", listener.local_addr().unwrap().port());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (log, tls) = (requests.clone(), tls.map(Arc::new));
        std::thread::spawn(move || {
            let answer = |request: Request| {
                let response = answer(&request);
                log.lock().unwrap().push(request);
                response
            };
            for socket in listener.incoming().flatten() {
                // Clients that distrust the certificate hang up.
                let _ = match tls.clone().map(|tls| ServerConnection::new(tls).unwrap()) {
                    Some(connection) => serve(StreamOwned::new(connection, socket), answer),
                    None => serve(socket, answer),
                };
            }
        });
        Self { url, requests }
    }

    pub fn count(&self, matches: impl Fn(&Request) -> bool) -> usize {
        self.requests.lock().unwrap().iter().filter(|request| matches(request)).count()
    }
}

fn serve(stream: impl Read + Write, answer: impl Fn(Request) -> Vec<u8>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut lines = (&mut stream).lines();
    let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    let headers: HashMap<String, String> = lines
        .map_while(|line| {
            let line = line.ok()?;
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        })
        .collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |n| n.parse().unwrap())];
    stream.read_exact(&mut body)?;
    let words: Vec<&str> = first.split(' ').collect();
    let request = Request { method: words[0].into(), target: words[1].into(), headers, body };
    stream.get_mut().write_all(&answer(request))?;
    stream.get_mut().flush()
}

/// `status` may be followed by header lines.
pub fn response(status: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
    [head.as_bytes(), body].concat()
}

pub fn unauthorized() -> Vec<u8> {
    response("401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"git\"", b"")
}

/// Serves the repository in `root` as `/repo.git`.
pub fn git_backend(root: &Path, request: &Request) -> Vec<u8> {
    git_backend_at("/repo.git", root, request)
}

pub fn git_backend_at(prefix: &str, root: &Path, request: &Request) -> Vec<u8> {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    let Some(path) = path.strip_prefix(prefix) else { return response("404 Not Found", b"") };
    let mut backend = Command::new("git");
    backend.arg("http-backend").env("GIT_PROJECT_ROOT", root).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("PATH_INFO", &format!("/.git{path}")),
        ("QUERY_STRING", query),
        ("REQUEST_METHOD", &request.method),
        ("CONTENT_TYPE", request.header("content-type")),
        ("HTTP_CONTENT_ENCODING", request.header("content-encoding")),
        ("GIT_PROTOCOL", request.header("git-protocol")),
    ]);
    let mut backend = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    backend.stdin.take().unwrap().write_all(&request.body).unwrap();
    let output = backend.wait_with_output().unwrap().stdout;
    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
    response(&format!("200 OK\r\n{}", String::from_utf8_lossy(&output[..end])), &output[end + 4..])
}

/// A private certificate authority.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Test authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    pub fn server(&self, demands_certificate: bool) -> Option<ServerConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[expect(deprecated, reason = "ring is the one provider that is built in")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let clients = match demands_certificate {
            true => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .unwrap(),
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let (certificate, key) = self.issue();
        let config =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.unwrap().with_client_cert_verifier(clients);
        let key = key.serialize_der().try_into().unwrap();
        Some(config.with_single_cert(vec![certificate.der().clone()], key).unwrap())
    }
}
