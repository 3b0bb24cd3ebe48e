defaults:
  - /WindowsSchema@_here_
  - _self_

name: auto
