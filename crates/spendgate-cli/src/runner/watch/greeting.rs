//! Finds the host that a client means, in the first bytes that it sends.

use http::Uri;
use rustls::server::Acceptor;

use crate::proxy::hosts;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Greeting {
    pub(super) host: Option<String>,
    /// Only a client of a proxy names the port.
    pub(super) port: Option<u16>,
    pub(super) is_tls: bool,
    /// It is HTTP, or TLS that offers HTTP.
    pub(super) is_http: bool,
}

/// Returns `None` if more bytes are needed.
pub(super) fn read(bytes: &[u8]) -> Option<Greeting> {
    const TLS_HANDSHAKE: u8 = 22;
    if bytes.first() == Some(&TLS_HANDSHAKE) { of_tls(bytes) } else { of_http(bytes) }
}

fn of_tls(mut bytes: &[u8]) -> Option<Greeting> {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        match acceptor.read_tls(&mut bytes).ok().and_then(|_| acceptor.accept().ok()) {
            Some(Some(accepted)) => {
                let hello = accepted.client_hello();
                let is_http = hello
                    .alpn()
                    .into_iter()
                    .flatten()
                    .any(|name| name == b"h2" || name.starts_with(b"http/"));
                return Some(Greeting {
                    host: hello.server_name().map(hosts::normal),
                    port: None,
                    is_tls: true,
                    is_http,
                });
            }
            Some(None) => {}
            None => return Some(Greeting::default()),
        }
    }
    None
}

fn of_http(bytes: &[u8]) -> Option<Greeting> {
    let mut headers = [httparse::EMPTY_HEADER; 256];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(httparse::Status::Complete(_)) => {}
        Ok(httparse::Status::Partial) => return None,
        Err(_) => return Some(Greeting::default()),
    }
    let target = request.path.filter(|path| !path.starts_with(['/', '*'])).and_then(|path| path.parse().ok());
    let (host, port) = target.as_ref().and_then(hosts::host_and_port).unzip();
    let header = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
    let host = host.or_else(|| Uri::try_from(header?.value).ok()?.host().map(hosts::normal));
    Some(Greeting { host, port, is_tls: false, is_http: true })
}

/// The name that a DNS query asks about, if these bytes are one.
pub(super) fn name_in_query(bytes: &[u8]) -> Option<String> {
    let (head, mut rest) = bytes.split_at_checked(12)?;
    let is_one_question = head[2] & 0xf8 == 0 && head[4..10] == [0, 1, 0, 0, 0, 0];
    let mut labels = Vec::new();
    while is_one_question && let (&length @ 1..=63, after) = rest.split_first()? {
        let (label, after) = after.split_at_checked(length.into())?;
        labels.push(str::from_utf8(label).ok()?);
        rest = after;
    }
    (!labels.is_empty()).then(|| hosts::normal(&labels.join(".")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_names_its_host() {
        let http = |host: Option<&str>, port| {
            Some(Greeting { host: host.map(String::from), port, is_tls: false, is_http: true })
        };
        let host = Some("models.test");
        for (sent, expected) in [
            ("POST /v1 HTTP/1.1\r\nHOST: Models.test.:8080\r\n\r\n{}", http(host, None)),
            ("CONNECT models.test:443 HTTP/1.1\r\n\r\n", http(host, Some(443))),
            ("GET http://models.test/ HTTP/1.1\r\nhost: shop.test\r\n\r\n", http(host, Some(80))),
            ("POST /v1 HTTP/1.1\r\nhost: models.te", None),
            ("GET / HTTP/1.0\r\n\r\n", http(None, None)),
            ("SSH-2.0-client\r\n", Some(Greeting::default())),
            ("*1\r\n$4\r\nPING\r\n", Some(Greeting::default())),
            ("\x16\x03\x01\x02\x00\x01", None),
            ("\x16junk that is no handshake", Some(Greeting::default())),
        ] {
            assert_eq!(read(sent.as_bytes()), expected, "{sent:?}");
        }
    }

    #[test]
    fn only_a_whole_question_is_a_query() {
        let query = b"id\x01\0\0\x01\0\0\0\0\0\0\x06Models\x04test\0\0\x01\0\x01";
        assert_eq!(name_in_query(query).as_deref(), Some("models.test"));
        for other in [&query[..20], b"GET /models.test HTTP/1.1\r\n", b""] {
            assert_eq!(name_in_query(other), None);
        }
    }
}
