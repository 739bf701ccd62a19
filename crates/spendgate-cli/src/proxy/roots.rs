//! The roots of trust on a machine that has no bundle of them.

use rustls::pki_types::CertificateDer;

/// Mozilla's roots, which clients such as Python's carry with them, and any that the system keeps in another form.
pub(crate) fn without_a_bundle() -> Vec<CertificateDer<'static>> {
    let mut roots = rustls_native_certs::load_native_certs().certs;
    roots.extend_from_slice(webpki_root_certs::TLS_SERVER_ROOT_CERTS);
    roots
}
