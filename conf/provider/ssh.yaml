name: ssh
