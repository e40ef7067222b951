module gort/tls/crosscheck

go 1.26
