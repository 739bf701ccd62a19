//! Finds the host that a client means, in the first bytes that it sends.

use http::Uri;
use rustls::server::Acceptor;

use crate::proxy::hosts;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Greeting {
    /// More bytes are needed.
    Partial,
    Nameless,
    /// A client of a proxy also names the port.
    Named(String, Option<u16>),
}

pub(super) fn read(bytes: &[u8]) -> Greeting {
    const TLS_HANDSHAKE: u8 = 22;
    if bytes.first() == Some(&TLS_HANDSHAKE) { of_tls(bytes) } else { of_http(bytes) }
}

fn of_tls(mut bytes: &[u8]) -> Greeting {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        match acceptor.read_tls(&mut bytes).ok().and_then(|_| acceptor.accept().ok()) {
            Some(Some(accepted)) => {
                let name = accepted.client_hello().server_name().map(hosts::normal);
                return name.map_or(Greeting::Nameless, |name| Greeting::Named(name, None));
            }
            Some(None) => {}
            None => return Greeting::Nameless,
        }
    }
    Greeting::Partial
}

fn of_http(bytes: &[u8]) -> Greeting {
    let mut headers = [httparse::EMPTY_HEADER; 256];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(httparse::Status::Complete(_)) => {}
        Ok(httparse::Status::Partial) => return Greeting::Partial,
        Err(_) => return Greeting::Nameless,
    }
    let target = request.path.filter(|path| !path.starts_with(['/', '*'])).and_then(|path| path.parse().ok());
    if let Some((host, port)) = target.as_ref().and_then(hosts::host_and_port) {
        return Greeting::Named(host, Some(port));
    }
    let header = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
    let host = header.and_then(|header| Uri::try_from(header.value).ok()?.host().map(hosts::normal));
    host.map_or(Greeting::Nameless, |host| Greeting::Named(host, None))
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
        let named = |host: &str, port| Greeting::Named(host.into(), port);
        for (sent, expected) in [
            ("POST /v1 HTTP/1.1\r\nHOST: Models.test.:8080\r\n\r\n{}", named("models.test", None)),
            ("CONNECT models.test:443 HTTP/1.1\r\n\r\n", named("models.test", Some(443))),
            ("GET http://models.test/ HTTP/1.1\r\nhost: shop.test\r\n\r\n", named("models.test", Some(80))),
            ("POST /v1 HTTP/1.1\r\nhost: models.te", Greeting::Partial),
            ("GET / HTTP/1.0\r\n\r\n", Greeting::Nameless),
            ("SSH-2.0-client\r\n", Greeting::Nameless),
            ("\x16\x03\x01\x02\x00\x01", Greeting::Partial),
            ("\x16junk that is no handshake", Greeting::Nameless),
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
